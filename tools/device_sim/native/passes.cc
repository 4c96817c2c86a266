// Logs each of MindSpore's back-end passes that reports a change to a graph. It is preloaded, so that it takes the
// place of PassManager::RunPass, which it then calls. The build defines the three macros.
#include <dlfcn.h>

#include "common.h"

namespace {

template <typename Function>
Function mindspores(const char *symbol) {
  void *found = dlsym(dlopen(PASS_LIBRARY, RTLD_LAZY | RTLD_NOLOAD), symbol);
  if (!found) sim::unsupported(std::string(PASS_LIBRARY) + " has no " + symbol);
  return reinterpret_cast<Function>(found);
}

}  // namespace

bool run_pass(void *manager, void *graph, size_t number, void *pass) asm(RUN_PASS);

bool run_pass(void *manager, void *graph, size_t number, void *pass) {
  static const auto run = mindspores<decltype(&run_pass)>(RUN_PASS);
  static const auto full_name = mindspores<std::string (*)(void *, size_t, void *)>(PASS_NAME);
  const bool changed = run(manager, graph, number, pass);
  if (changed) {
    // The full name is hwopt_<manager>_<number>_<pass>.
    const std::string name = full_name(manager, number, pass);
    const std::string separator = "_" + std::to_string(number) + "_";
    sim::log_event("pass " + name.substr(name.find(separator) + separator.size()));
  }
  return changed;
}

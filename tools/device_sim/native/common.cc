// Settings and the event log.
#include "common.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace sim {

void unsupported(const std::string &what) {
  fprintf(stderr, "The simulated device cannot go on: %s.\n", what.c_str());
  abort();
}

const char *setting(const char *name) {
  const std::string variable = std::string("DEVICE_SIM_") + name;
  const char *value = getenv(variable.c_str());
  if (!value) unsupported(variable + " is not set. Start the command with python -m tools.device_sim");
  return value;
}

int card_count() { return atoi(setting("CARDS")); }

void log_event(const std::string &text) {
  static const int log = open(setting("LOG"), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
  const std::string line = std::to_string(getpid()) + " " + text + "\n";
  // One write for each line, so that the lines of several ranks never mix.
  if (write(log, line.data(), line.size()) < 0) unsupported(std::string("it cannot write ") + setting("LOG"));
}

void *new_handle() { return calloc(1, 256); }

}  // namespace sim

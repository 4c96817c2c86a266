// A card's memory: how much is taken, and which buffers hold a value.
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "common.h"

namespace sim {
namespace {

struct Card {
  std::recursive_mutex mutex;
  size_t taken = 0;
  std::map<void *, size_t> allocations;
  std::map<const char *, size_t> valued;  // by start, with their lengths; they never overlap
};

// Never destroyed, since MindSpore frees memory in its own static destructors.
Card &card() {
  static Card *const instance = new Card;
  return *instance;
}

void forget_values(const void *address, size_t bytes) {
  auto &valued = card().valued;
  const char *start = static_cast<const char *>(address);
  auto first = valued.lower_bound(start);
  if (first != valued.begin() && std::prev(first)->first + std::prev(first)->second > start) --first;
  valued.erase(first, valued.lower_bound(start + bytes));
}

}  // namespace

size_t total_memory() { return strtoull(setting("MEMORY"), nullptr, 10); }

size_t free_memory() {
  std::lock_guard lock(card().mutex);
  return total_memory() - strtoull(setting("OCCUPIED"), nullptr, 10) - card().taken;
}

void *reserve_addresses(size_t bytes) {
  void *address = mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) unsupported("the host refuses to reserve " + std::to_string(bytes) + " bytes");
  return address;
}

void *allocate(size_t bytes) {
  std::lock_guard lock(card().mutex);
  if (bytes > free_memory()) return nullptr;
  void *address = reserve_addresses(bytes);
  card().allocations[address] = bytes;
  card().taken += bytes;
  return address;
}

void release(void *address) {
  std::lock_guard lock(card().mutex);
  const auto found = card().allocations.find(address);
  if (found == card().allocations.end()) return;
  forget_values(address, found->second);
  munmap(address, found->second + 1);
  card().taken -= found->second;
  card().allocations.erase(found);
}

bool has_value(const void *address, size_t bytes) {
  std::lock_guard lock(card().mutex);
  const auto found = card().valued.find(static_cast<const char *>(address));
  return found != card().valued.end() && found->second == bytes;
}

void set_value(void *address, const void *value, size_t bytes) {
  std::lock_guard lock(card().mutex);
  forget_values(address, bytes);
  memmove(address, value, bytes);
  card().valued[static_cast<const char *>(address)] = bytes;
}

void copy(void *to, const void *from, size_t bytes, int direction) {
  static const char *const names[] = {"h2h", "h2d", "d2h", "d2d"};
  if (direction > kDeviceToDevice) unsupported("a copy in the direction " + std::to_string(direction));
  log_event(std::string("copy ") + names[direction] + " " + std::to_string(bytes));
  if (direction == kHostToDevice) {
    set_value(to, from, bytes);
  } else if (direction == kDeviceToDevice) {
    // A kernel's output may lie where an upload once did. For single numbers that is common, and the stale value
    // would reach the step's counters.
    if (bytes > sizeof(double) && has_value(from, bytes)) set_value(to, from, bytes);
  } else if (direction == kHostToHost || has_value(from, bytes)) {
    memmove(to, from, bytes);
  } else {
    memset(to, 0, bytes);
  }
}

void fill(void *to, size_t bytes) {
  log_event("fill " + std::to_string(bytes));
  std::lock_guard lock(card().mutex);
  forget_values(to, bytes);
}

}  // namespace sim

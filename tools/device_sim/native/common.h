// What the stand-ins for CANN and CUDA share: their settings, the event log, a card's memory, and collectives.
#pragma once
#include <cstddef>
#include <cstdint>
#include <string>

namespace sim {

// The value of DEVICE_SIM_<name>, which simulation.py sets.
const char *setting(const char *name);
int card_count();

// Appends "<process id> <text>" to the event log.
void log_event(const std::string &text);

// "[2,3,64,64]"
template <typename Number>
std::string shape_text(const Number *sizes, size_t count) {
  std::string text = "[";
  for (size_t axis = 0; axis < count; axis++) text += (axis ? "," : "") + std::to_string(sizes[axis]);
  return text + "]";
}

// For streams, events and the like, which MindSpore only passes back.
void *new_handle();

// ---- Memory. It is the host's, and a page costs nothing until it is written.

size_t total_memory();
size_t free_memory();
void *reserve_addresses(size_t bytes);
// Takes from the card's memory. Null if the card has too little left.
void *allocate(size_t bytes);
void release(void *address);

// Both vendors number the directions of a copy in this order.
enum Direction { kHostToHost, kHostToDevice, kDeviceToHost, kDeviceToDevice };
// Kernels write nothing. So only what was uploaded or summed over the ranks has a value; the rest reads as zeros,
// or as an earlier upload of the same address and length.
void copy(void *to, const void *from, size_t bytes, int direction);
void fill(void *to, size_t bytes);
bool has_value(const void *address, size_t bytes);
void set_value(void *address, const void *value, size_t bytes);

// ---- Collectives, through files in the folder DEVICE_SIM_EXCHANGE.

struct Communicator {
  std::string id;
  int rank;
  int size;
  int turn = 0;
};

// Fills the 128 bytes that rank 0 hands to the others.
void new_group_id(char *id);
// Waits for every rank, as the real libraries do: rank 0 withdraws the group's id right afterwards.
Communicator *join_group(const std::string &id, int rank, int size);
void leave_group(Communicator *group);
void all_reduce(Communicator *group, const void *from, void *to, size_t count, bool is_float32);
[[noreturn]] void unsupported(const std::string &what);

}  // namespace sim

// Sums over the ranks of a job. Each rank leaves its part in a file, and reads those of all.
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <fstream>
#include <vector>

#include "common.h"

namespace sim {
namespace {

constexpr int kIdBytes = 128;
constexpr int kPollMicroseconds = 5000;

struct Part {
  uint64_t count;
  std::vector<float> values;  // empty for a buffer that has no value
};

std::string part_path(const Communicator &group, int turn, int rank) {
  return std::string(setting("EXCHANGE")) + "/" + group.id + "." + std::to_string(turn) + "." + std::to_string(rank);
}

void write_part(const std::string &path, const Part &part) {
  std::ofstream file(path + "~", std::ios::binary);
  file.write(reinterpret_cast<const char *>(&part.count), sizeof part.count);
  file.write(reinterpret_cast<const char *>(part.values.data()), part.values.size() * sizeof(float));
  file.close();
  if (!file || rename((path + "~").c_str(), path.c_str())) unsupported("it cannot write " + path);
}

Part read_part(const std::string &path) {
  while (access(path.c_str(), R_OK)) usleep(kPollMicroseconds);
  std::ifstream file(path, std::ios::binary);
  Part part;
  file.read(reinterpret_cast<char *>(&part.count), sizeof part.count);
  if (file.peek() != EOF) part.values.resize(part.count);
  file.read(reinterpret_cast<char *>(part.values.data()), part.values.size() * sizeof(float));
  return part;
}

// The sum of all ranks' parts. It is empty if none has a value.
std::vector<float> exchange(Communicator *group, const Part &own) {
  write_part(part_path(*group, group->turn, group->rank), own);
  std::vector<float> sum;
  for (int rank = 0; rank < group->size; rank++) {
    const Part part = read_part(part_path(*group, group->turn, rank));
    if (part.count != own.count) unsupported("the ranks disagree about collective " + std::to_string(group->turn));
    if (!part.values.empty()) sum.resize(own.count, -0.0f);  // x + -0.0 is x, bit for bit
    for (size_t index = 0; index < part.values.size(); index++) sum[index] += part.values[index];
  }
  // Every rank has begun this turn, so none still reads the one before.
  unlink(part_path(*group, group->turn - 1, group->rank).c_str());
  group->turn++;
  return sum;
}

}  // namespace

void new_group_id(char *id) {
  const long long now = std::chrono::steady_clock::now().time_since_epoch().count();
  snprintf(id, kIdBytes, "%d-%lld", getpid(), now);
}

Communicator *join_group(const std::string &id, int rank, int size) {
  log_event("collective init " + std::to_string(rank) + " " + std::to_string(size));
  auto *group = new Communicator{id, rank, size};
  exchange(group, {});
  return group;
}

void leave_group(Communicator *group) { log_event("collective destroy " + std::to_string(group->rank)); }

void all_reduce(Communicator *group, const void *from, void *to, size_t count, bool is_float32) {
  if (!is_float32) unsupported("it sums only float32");
  log_event("collective AllReduce " + std::to_string(count));
  const size_t bytes = count * sizeof(float);
  const float *values = static_cast<const float *>(from);
  Part own{count, {}};
  if (has_value(from, bytes)) own.values.assign(values, values + count);
  const std::vector<float> sum = exchange(group, own);
  if (!sum.empty()) set_value(to, sum.data(), bytes);
}

}  // namespace sim

// CUDA 11.6's driver and runtime, and NCCL, for an A100. Every other function that MindSpore calls is generated, and
// only reports success. Trailing arguments that a function does not read are left out.
#include <cstring>

#include "common.h"

namespace {

constexpr int kOutOfMemory = 2;
constexpr int kNoDevice = 100;
constexpr int kNcclFloat32 = 7;
constexpr int kVersion = 11060;
int current_device;

struct Property {
  int attribute;  // its number for cudaDeviceGetAttribute
  int offset;     // its place in CUDA 11's cudaDeviceProp
  int value;
};

constexpr size_t kPropertiesBytes = 728;
constexpr size_t kTotalMemoryOffset = 288;
constexpr Property kProperties[] = {
    {1, 320, 1024},        // threads in a block
    {2, 324, 1024},        // a block's width,
    {3, 328, 1024},        // height
    {4, 332, 64},          // and depth
    {5, 336, 2147483647},  // a grid's width,
    {6, 340, 65535},       // height
    {7, 344, 65535},       // and depth
    {8, 296, 49152},       // shared memory of a block
    {10, 308, 32},         // threads in a warp
    {12, 304, 65536},      // registers of a block
    {16, 388, 108},        // multiprocessors
    {39, 624, 2048},       // threads on each
    {75, 360, 8},          // compute capability, major
    {76, 364, 0},          // and minor
};

template <typename Value>
int store(Value *result, Value value) {
  *result = value;
  return 0;
}

int report(const std::string &event) {
  sim::log_event(event);
  return 0;
}

}  // namespace

extern "C" {

// ---- For the generated functions

int create_handle(void **handle) { return store(handle, sim::new_handle()); }
int launch_library_kernel(const char *name) { return report(std::string("library ") + name); }
int launch_own_kernel(const char *name) { return report(std::string("kernel ") + name); }

// ---- The device

const char *cudaGetErrorName(int error) { return error == kOutOfMemory ? "out of memory" : "simulated error"; }
const char *cudaGetErrorString(int error) { return cudaGetErrorName(error); }
int cuInit() { return sim::card_count() ? 0 : kNoDevice; }
int cuDriverGetVersion(int *version) { return store(version, kVersion); }
int cudaRuntimeGetVersion(int *version) { return store(version, kVersion); }
int nvrtcVersion(int *major, int *minor) { return store(major, kVersion / 1000) + store(minor, kVersion % 1000 / 10); }
int cudaGetDeviceCount(int *count) { return store(count, sim::card_count()) + cuInit(); }
int cuDeviceGetCount(int *count) { return cudaGetDeviceCount(count); }
int cudaGetDevice(int *device) { return store(device, current_device); }
int cudaStreamSynchronize() { return report("sync stream"); }
int cudaDeviceSynchronize() { return report("sync device"); }

int cudaSetDevice(int device) {
  current_device = device;
  return report("device set " + std::to_string(device));
}

int cudaGetDeviceProperties(char *properties) {
  memset(properties, 0, kPropertiesBytes);
  strcpy(properties, "Simulated A100");
  const size_t memory = sim::total_memory();
  memcpy(properties + kTotalMemoryOffset, &memory, sizeof memory);
  for (const Property &each : kProperties) memcpy(properties + each.offset, &each.value, sizeof each.value);
  return 0;
}

int cudaDeviceGetAttribute(int *value, int attribute) {
  for (const Property &each : kProperties) {
    if (each.attribute == attribute) return store(value, each.value);
  }
  sim::unsupported("it does not know the device attribute " + std::to_string(attribute));
}

int cuDeviceGetAttribute(int *value, int attribute) { return cudaDeviceGetAttribute(value, attribute); }

// ---- Memory

int cudaMemGetInfo(size_t *free, size_t *total) { return store(free, sim::free_memory()) + store(total, sim::total_memory()); }
int cudaHostAlloc(void **address, size_t bytes) { return store(address, sim::reserve_addresses(bytes)); }

int cudaMalloc(void **address, size_t bytes) {
  *address = sim::allocate(bytes);
  return *address ? 0 : kOutOfMemory;
}

int cudaFree(void *address) {
  sim::release(address);
  return 0;
}

int cudaMemcpy(void *to, const void *from, size_t bytes, int direction) {
  sim::copy(to, from, bytes, direction);
  return 0;
}

int cudaMemset(void *to, int, size_t bytes) {
  sim::fill(to, bytes);
  return 0;
}

int cudaMemcpyAsync(void *to, const void *from, size_t bytes, int direction) { return cudaMemcpy(to, from, bytes, direction); }
int cudaMemsetAsync(void *to, int value, size_t bytes) { return cudaMemset(to, value, bytes); }

// ---- NCCL

struct GroupId {
  char text[128];
};

int ncclAllGather() { sim::unsupported("it has no AllGather"); }
int ncclBroadcast() { sim::unsupported("it has no Broadcast"); }

int ncclGetUniqueId(GroupId *id) {
  *id = {};
  sim::new_group_id(id->text);
  return 0;
}

int ncclCommInitRank(sim::Communicator **group, int size, GroupId id, int rank) {
  return store(group, sim::join_group(id.text, rank, size));
}

int ncclCommAbort(sim::Communicator *group) {
  sim::leave_group(group);
  return 0;
}

int ncclAllReduce(void *from, void *to, size_t count, int type, int, sim::Communicator *group) {
  sim::all_reduce(group, from, to, count, type == kNcclFloat32);
  return 0;
}

}  // extern "C"

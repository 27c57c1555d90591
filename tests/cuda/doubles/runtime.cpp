#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <string>
#include <thread>

#include "tests/cuda/doubles/streams.h"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct CUevent_st {
  CUstream_st* stream = nullptr;
  uint64_t position = 0;  // it has happened once the stream has done this many entries
  bool has_timing = false;
};

struct CUstream_st {
  struct Entry {
    std::function<bool()> work;
    CUevent_st after;
  };
  std::deque<Entry> waiting;
  uint64_t done = 0;

  uint64_t end() const { return done + waiting.size(); }
};

namespace kerf::cuda::doubles {
namespace {

using Allocations = std::map<const std::byte*, int64_t>;

struct Driver {
  std::list<CUstream_st> streams;  // kept after they are destroyed, as events may name them
  Allocations device_memory;
  Allocations pinned_memory;
  int card = -1;
  int64_t taken_bytes = 0;
  std::map<std::string, int64_t> counts;

  ~Driver() {
    if (setting("KERF_DOUBLE_COUNTS", 0) == 0) return;
    std::string line;
    for (const auto& [what, amount] : counts) line += fmt::format("{} {}, ", what, amount);
    fmt::print("{}\n", line);
  }
};

Driver& driver() {
  static Driver driver;
  return driver;
}

bool holds(const Allocations& allocations, const void* start, int64_t bytes) {
  const auto* first = static_cast<const std::byte*>(start);
  const auto after = allocations.upper_bound(first);
  return after != allocations.begin() && first + bytes <= std::prev(after)->first + std::prev(after)->second;
}

cudaError_t allocate(Allocations& allocations, void** memory, size_t bytes) {
  require(driver().card >= 0 && ::posix_memalign(memory, 256, bytes) == 0,
          "an allocation before a card was chosen");
  std::memset(*memory, 0xff, bytes);
  allocations[static_cast<std::byte*>(*memory)] = static_cast<int64_t>(bytes);
  count("allocations");
  return cudaSuccess;
}

int64_t total_bytes() {
  return setting("KERF_DOUBLE_BYTES", int64_t{8} << 30);
}

int64_t allocated_bytes() {
  int64_t bytes = 0;
  for (const auto& [start, size] : driver().device_memory) bytes += size;
  return bytes;
}

int64_t free_bytes() {
  return total_bytes() - driver().taken_bytes - allocated_bytes();
}

bool has_happened(const CUevent_st& point) {
  return point.stream == nullptr || point.stream->done >= point.position;
}

// Does what can be done towards a point. With `pull`, that takes in the other streams that it waits for.
bool advance(const CUevent_st& point, bool pull) {
  while (!has_happened(point)) {
    const CUstream_st::Entry& next = point.stream->waiting.front();
    if (!(pull ? advance(next.after, true) : has_happened(next.after)) || (next.work && !next.work()))
      return false;
    point.stream->waiting.pop_front();
    ++point.stream->done;
  }
  return true;
}

void wait_for(const CUevent_st& point) {
  if (!has_happened(point)) count("host waits");
  while (!advance(point, true)) {
    // It waits for another rank, which may need our other streams to move first.
    for (CUstream_st& stream : driver().streams) advance({&stream, stream.end()}, false);
    std::this_thread::yield();
  }
}

cudaError_t release(Allocations& allocations, void* memory) {
  for (CUstream_st& stream : driver().streams) {
    if (std::uncaught_exceptions() == 0) wait_for({&stream, stream.end()});
  }
  require(allocations.erase(static_cast<std::byte*>(memory)) == 1, "memory was freed that is not allocated");
  std::free(memory);
  return cudaSuccess;
}

}  // namespace

void fail(const char* fault) {
  std::fprintf(stderr, "a CUDA double caught a fault: %s\n", fault);
  std::abort();
}

int64_t setting(const char* name, int64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoll(text) : otherwise;
}

int current_card() {
  return driver().card;
}

void count(const std::string& what, int64_t amount) {
  driver().counts[what] += amount;
}

void require_device_memory(const void* start, int64_t bytes) {
  require(holds(driver().device_memory, start, bytes), "a buffer is not within one allocation on the device");
}

void enqueue(cudaStream_t stream, std::function<bool()> work) {
  require(stream != nullptr, "work on the default stream");
  stream->waiting.push_back({std::move(work), {}});
}

void run_ready_work(cudaStream_t stream) {
  advance({stream, stream->end()}, false);
}

}  // namespace kerf::cuda::doubles

using namespace kerf::cuda::doubles;

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorInsufficientDriver
             ? "CUDA driver version is insufficient for CUDA runtime version"
             : "an error";
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (setting("KERF_DOUBLE_GPUS", 1) == 0)
    return cudaErrorInsufficientDriver;  // and the count stays unwritten
  *count = static_cast<int>(setting("KERF_DOUBLE_GPUS", 1));
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int index) {
  if (index < 0 || index >= setting("KERF_DOUBLE_GPUS", 1)) return cudaErrorInvalidDevice;
  *card = {};
  fmt::format_to(card->name, "simulated GPU");
  card->uuid.bytes[15] = static_cast<char>(index);
  card->major = static_cast<int>(setting("KERF_DOUBLE_MAJOR", 8));
  card->multiProcessorCount = static_cast<int>(setting("KERF_DOUBLE_SMS", 108));
  card->totalGlobalMem = total_bytes();
  card->sharedMemPerBlockOptin = kSharedBytes;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int index) {
  driver().card = index;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = free_bytes();
  *total = total_bytes();
  driver().taken_bytes = setting("KERF_DOUBLE_TAKEN_BYTES", 0);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  if (static_cast<int64_t>(bytes) > free_bytes()) return cudaErrorMemoryAllocation;
  int64_t& most = driver().counts["most bytes"];  // on the device at once
  most = std::max(most, allocated_bytes() + static_cast<int64_t>(bytes));
  return allocate(driver().device_memory, memory, bytes);
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  return allocate(driver().pinned_memory, memory, bytes);
}
cudaError_t cudaFree(void* memory) {
  return release(driver().device_memory, memory);
}
cudaError_t cudaFreeHost(void* memory) {
  return release(driver().pinned_memory, memory);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const bool upload = kind == cudaMemcpyHostToDevice;
  const auto bytes = static_cast<int64_t>(size);
  const bool on_device = kind == cudaMemcpyDeviceToDevice;
  require(holds(on_device ? driver().device_memory : driver().pinned_memory, upload ? from : to, bytes),
          "a copy of pageable memory would block the host");
  require_device_memory(upload ? to : from, bytes);
  enqueue(stream, [=] { return std::memcpy(to, from, size) != nullptr; });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t size, cudaStream_t stream) {
  require_device_memory(memory, static_cast<int64_t>(size));
  enqueue(stream, [=] { return std::memset(memory, value, size) != nullptr; });
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/, int /*priority*/) {
  *stream = &driver().streams.emplace_back();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) {
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  wait_for({stream, stream->end()});
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  stream->waiting.push_back({nullptr, *event});  // as it was last recorded, whatever happens to it later
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st{.has_timing = (flags & cudaEventDisableTiming) == 0};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = {stream, stream->end(), event->has_timing};
  return cudaSuccess;
}

// Here each entry of a stream takes a microsecond.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  for (const CUevent_st* event : {start, end}) {
    if (event->stream == nullptr || !event->has_timing) return cudaErrorInvalidResourceHandle;
    if (event->stream->done < event->position) return cudaErrorNotReady;
  }
  *milliseconds = static_cast<float>(end->position - start->position) / 1000;
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  wait_for(*event);
  return cudaSuccess;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

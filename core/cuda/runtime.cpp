#include "core/cuda/runtime.h"

#include <cstdio>

#include "core/error.h"

namespace kerf::cuda {

void check(cudaError_t status, const char* doing) {
  if (status != cudaSuccess) throw Error("CUDA failed {}: {}", doing, cudaGetErrorString(status));
}

void check_release(bool succeeded, const char* what) {
  // After one failure every call fails, and that first one is being reported.
  if (!succeeded && std::uncaught_exceptions() == 0)
    std::fprintf(stderr, "kerf: CUDA could not release %s\n", what);
}

void free_memory(void* memory) {
  // Freeing waits for the GPU, which after a failure may be waiting for a rank that will never come.
  if (std::uncaught_exceptions() == 0) check_release(cudaFree(memory) == cudaSuccess, "its memory");
}

Stream::Stream(Priority priority) {
  cudaStream_t stream = nullptr;
  // Lower numbers come first, and are clamped to the card's range.
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority == Priority::high ? -100 : 0),
        "to make a stream");
  stream_.reset(stream);
}

void Stream::synchronize() const {
  const cudaError_t status = cudaStreamSynchronize(get());
  if (hook_) hook_();
  check(status, "in a kernel or a copy");
}

Event::Event(Timing timing) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, timing == Timing::on ? cudaEventDefault : cudaEventDisableTiming),
        "to make an event");
  event_.reset(event);
}

void Event::record(const Stream& stream) const {
  check(cudaEventRecord(event_.get(), stream.get()), "to record an event");
}

void Event::hold(const Stream& stream) const {
  check(cudaStreamWaitEvent(stream.get(), event_.get(), 0), "to order two streams");
}

void Event::synchronize() const {
  check(cudaEventSynchronize(event_.get()), "in a kernel or a copy");
}

double Event::seconds_until(const Event& later) const {
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, event_.get(), later.event_.get()), "to time its work");
  return milliseconds / 1e3;
}

}  // namespace kerf::cuda

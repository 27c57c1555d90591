#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

// Handles of the CUDA runtime. Only the CUDA plug-in is built with these.
namespace kerf::cuda {

// Throws an Error that names what was being done.
void check(cudaError_t status, const char* doing);

// For destructors, which cannot throw: a failure is printed.
void check_release(bool succeeded, const char* what);

// What cudaMalloc gave.
void free_memory(void* memory);

// Owns a handle of any NVIDIA library, whose status for success is always zero.
template <auto kRelease>
struct Releaser {
  template <class Handle>
  void operator()(Handle handle) const {
    check_release(static_cast<int>(kRelease(handle)) == 0, "a handle");
  }
};
template <class Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;

class Stream {
 public:
  enum class Priority : uint8_t { normal, high };

  explicit Stream(Priority priority = Priority::normal);

  cudaStream_t get() const { return stream_.get(); }

  // Blocks the host until the stream is idle.
  void synchronize() const;
  // The hook runs after each such wait, and throws if what the stream computed cannot be trusted.
  void after_each_wait(std::function<void()> hook) { hook_ = std::move(hook); }

 private:
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  std::function<void()> hook_;
};

// A point in a stream's work.
class Event {
 public:
  enum class Timing : uint8_t { off, on };

  Event() : Event(Timing::off) {}
  explicit Event(Timing timing);

  void record(const Stream& stream) const;
  // Holds back the stream's later work until the point last recorded. The host goes on.
  void hold(const Stream& stream) const;
  void synchronize() const;
  // Both must have timing, and have been reached.
  double seconds_until(const Event& later) const;

 private:
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

}  // namespace kerf::cuda

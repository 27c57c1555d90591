#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "tests/cuda/doubles/streams.h"

// Runs a CUDA grid on one CPU thread: a block at a time, and a fiber for each of its threads. Each warp runs
// as far as its next barrier before another starts, so a missing barrier gives a wrong result every time. It
// cannot see races between blocks.
namespace kerf::cuda::shim {

using doubles::require;

inline uint3 threadIdx;
inline uint3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;

inline int lane() {
  return static_cast<int>(threadIdx.x % 32);
}

// Checks the launch against a GPU's limits, and queues it on the stream.
void launch(const char* name, dim3 blocks, int threads, int64_t shared_bytes, cudaStream_t stream,
            std::function<void()> kernel);

// Exactly as large as the launch asked, and NaN at the start of each block.
void* shared_memory();
void meet_block();

// The 16 bytes are NaN from the start of the copy until its thread waits for it.
void start_copy(void* shared, const void* global);
void wait_for_copies();

struct alignas(8) LaneSlot {
  std::array<std::byte, 24> bytes;
};
// Where the warp's lanes leave their values for the next meeting.
LaneSlot* next_warp_slots();
void meet_warp();

// One value from each lane of the warp. They last until the lane's next exchange.
template <class T>
class WarpValues {
 public:
  WarpValues(unsigned mask, const T& own) : slots_(next_warp_slots()) {
    static_assert(sizeof(T) <= sizeof(LaneSlot));
    require(mask == ~0U, "the shim has only whole-warp exchanges");
    new (&slots_[lane()]) T(own);
    meet_warp();
  }

  const T& operator[](int lane) const { return *reinterpret_cast<const T*>(&slots_[lane]); }

 private:
  LaneSlot* slots_;
};

}  // namespace kerf::cuda::shim

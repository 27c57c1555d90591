#pragma once

// Stands in for worker/kernels/cuda/simt.cuh, so that g++ compiles the kernels and tests/cuda/shim runs them.

#include <cuda_runtime.h>

#include <bit>
#include <cmath>
#include <tuple>

#include "tests/cuda/shim/threads.h"
#include "worker/kernels/cuda/kernels.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): these are CUDA's names
namespace kerf::cuda {

using shim::blockDim;
using shim::blockIdx;
using shim::gridDim;
using shim::threadIdx;

inline void __syncthreads() {
  shim::meet_block();
}
inline float __uint_as_float(uint32_t bits) {
  return std::bit_cast<float>(bits);
}
inline uint32_t __float_as_uint(float value) {
  return std::bit_cast<uint32_t>(value);
}
// Threads take turns, and only at barriers.
template <class T>
void atomicAdd(T* total, T term) {
  *total += term;
}

inline int __ffs(int bits) {
  return __builtin_ffs(bits);
}

inline int __popc(unsigned bits) {
  return std::popcount(bits);
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return shim::WarpValues<T>(mask, value)[shim::lane() / width * width + source % width];
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flipped) {
  return shim::WarpValues<T>(mask, value)[shim::lane() ^ flipped];
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  const shim::WarpValues<bool> votes(mask, vote);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= static_cast<unsigned>(votes[lane]) << lane;
  return bits;
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

template <class... Parameters, class... Arguments>
void launch(const char* name, void (*kernel)(Parameters...), dim3 blocks, int threads, int64_t shared_bytes,
            const Queue& queue, const Arguments&... arguments) {
  shim::launch(name, blocks, threads, shared_bytes, queue.stream,
               [kernel, copies = std::tuple<Parameters...>(arguments...)] { std::apply(kernel, copies); });
}

template <class T>
T* shared_memory() {
  return static_cast<T*>(shim::shared_memory());
}

inline void store_16_bytes(void* to, uint4 bits) {
  *static_cast<uint4*>(to) = bits;
}

// The next two follow the PTX manual's layouts for mma.m16n8k16 and ldmatrix, element by element.

inline void multiply_fragments(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  struct Registers {
    uint32_t a[4];
    uint32_t b[2];
  };
  const shim::WarpValues<Registers> lanes(~0U, {{a[0], a[1], a[2], a[3]}, {b[0], b[1]}});
  const auto half = [](uint32_t pair, int k) {
    return __uint_as_float(k % 2 == 0 ? pair << 16 : pair & 0xffff0000);
  };
  for (int i = 0; i < 4; ++i) {
    const int row = shim::lane() / 4 + (i < 2 ? 0 : 8);
    const int col = shim::lane() % 4 * 2 + i % 2;
    for (int k = 0; k < 16; ++k) {
      c[i] += half(lanes[row % 8 * 4 + k % 8 / 2].a[row / 8 + k / 8 * 2], k) *
              half(lanes[col * 4 + k % 8 / 2].b[k / 8], k);
    }
  }
}

template <bool kTransposed>
void load_quarters(uint32_t (&quarters)[4], const void* row) {
  shim::require(reinterpret_cast<uintptr_t>(row) % 16 == 0, "ldmatrix was given an unaligned row");
  const shim::WarpValues<const uint16_t*> rows(~0U, static_cast<const uint16_t*>(row));
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto element = [&](int along) -> uint32_t {
      const int across = shim::lane() / 4;
      return kTransposed ? rows[8 * matrix + along][across] : rows[8 * matrix + across][along];
    };
    quarters[matrix] = element(shim::lane() % 4 * 2) | (element(shim::lane() % 4 * 2 + 1) << 16);
  }
}

using shim::start_copy;
using shim::wait_for_copies;

}  // namespace kerf::cuda

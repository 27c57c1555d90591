#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "core/cuda/runtime.h"
#include "worker/kernels/cuda/kernels.h"

// All that kernels need beyond plain CUDA C++. The tests put a header of this name in its place, which runs
// the same kernels on the CPU.
namespace kerf::cuda {

template <class... Parameters, class... Arguments>
void launch(const char* name, void (*kernel)(Parameters...), dim3 blocks, int threads, int64_t shared_bytes,
            const Queue& queue, const Arguments&... arguments) {
  constexpr int64_t kSharedWithoutAsking = 48 << 10;
  if (shared_bytes > kSharedWithoutAsking) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(shared_bytes)),
          name);
  }
  const cudaLaunchConfig_t config{.gridDim = blocks,
                                  .blockDim = dim3(threads),
                                  .dynamicSmemBytes = static_cast<size_t>(shared_bytes),
                                  .stream = queue.stream};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

template <class T>
__device__ T* shared_memory() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<T*>(memory);
}

// The compiler merges a plain vector store with the element-wise one beside it, and keeps the narrow one.
__device__ inline void store_16_bytes(void* to, uint4 bits) {
  asm volatile("st.v4.b32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(to), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w)
               : "memory");
}

// c [16, 8] += a [16, 16] times b [16, 8] on a tensor core, with a and b as pairs of bf16. Lane 4 g + t
// holds:
//   a: row g, then row g + 8, at columns 2t and 2t + 1; then the same two at columns 2t + 8 and 2t + 9
//   b: column g, at rows 2t and 2t + 1; then at rows 2t + 8 and 2t + 9
//   c: row g, then row g + 8, at columns 2t and 2t + 1
__device__ inline void multiply_fragments(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// Loads a [16, 16] block of bf16 from shared memory as four [8, 8] quarters, in the order of such an a. Lane
// i names row i % 16, from column 8 (i / 16) on; those 16 bytes are aligned. Lane 4 g + t gets each quarter's
// row g at columns 2t and 2t + 1, or if it is transposed, its column g at those rows.
template <bool kTransposed>
__device__ void load_quarters(uint32_t (&quarters)[4], const void* row) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(row));
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(quarters[0]), "=r"(quarters[1]), "=r"(quarters[2]), "=r"(quarters[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(quarters[0]), "=r"(quarters[1]), "=r"(quarters[2]), "=r"(quarters[3])
                 : "r"(address)
                 : "memory");
  }
}

// Starts to copy 16 aligned bytes from global to shared memory, through no register.
__device__ inline void start_copy(void* shared, const void* global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(shared))),
                 "l"(__cvta_generic_to_global(global))
               : "memory");
}

// Of this thread. Other threads see them only after a barrier.
__device__ inline void wait_for_copies() {
  asm volatile("cp.async.wait_all;" : : : "memory");
}

}  // namespace kerf::cuda

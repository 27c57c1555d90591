#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <string>

// Doubles of the CUDA runtime, cuBLASLt and NCCL, as strict as NVIDIA's documentation allows. Work is
// deferred until the host waits for it, and then only the streams that the wait depends on run. Tests steer
// them with variables:
//
//   KERF_DOUBLE_GPUS         how many cards there are (1); 0 is no driver
//   KERF_DOUBLE_MAJOR        their compute capability (8)
//   KERF_DOUBLE_BYTES        their memory (8 GiB)
//   KERF_DOUBLE_SMS          their multiprocessors (108)
//   KERF_DOUBLE_TAKEN_BYTES  memory that another process takes after the first look at what is free
//   KERF_DOUBLE_EAGER_NCCL   1: NCCL's work starts as early as its stream allows, not as late
//   KERF_DOUBLE_SERIAL_NCCL  1: each exchange holds up its rank until it is done
//   KERF_DOUBLE_MUTE_RANK    the rank whose NCCL work never runs
//   KERF_DOUBLE_FAILING_RANK the rank whose NCCL exchanges return an error
//   KERF_DOUBLE_STUCK_ABORT  1: ncclCommAbort never returns, as when a peer is frozen
//   KERF_DOUBLE_NCCL_VERSION what ncclGetVersion gives; KERF_DOUBLE_CUDNN_VERSION is alike
//   KERF_DOUBLE_ALGORITHMS   how many cuBLASLt proposes (1). They round differently; the last but one is
//   fastest. KERF_DOUBLE_WRONG_CUDNN  one of the faults in library_attention.cpp KERF_DOUBLE_WRONG_KERNEL the
//   name of one of our kernels, whose first block then does nothing KERF_DOUBLE_WRONG_MATMUL the type of
//   factors (16 or 32 bits) with which cuBLASLt leaves out a term KERF_DOUBLE_COUNTS       1: prints what
//   each rank has counted, at exit
namespace kerf::cuda::doubles {

inline constexpr int64_t kSharedBytes = 163 << 10;  // an A100's

// Ends the process: the back end did what the real library would refuse, or get wrong.
[[noreturn]] void fail(const char* fault);
inline void require(bool holds, const char* fault) {
  if (!holds) fail(fault);
}

int64_t setting(const char* name, int64_t otherwise);
int current_card();
// For KERF_DOUBLE_COUNTS.
void count(const std::string& what, int64_t amount = 1);
void require_device_memory(const void* start, int64_t bytes);

// Work is called until it returns true.
void enqueue(cudaStream_t stream, std::function<bool()> work);
// Runs what the stream can do without any other.
void run_ready_work(cudaStream_t stream);

}  // namespace kerf::cuda::doubles

#pragma once

#include <memory>

#include "core/disk_cache.h"
#include "model/graph/matmul_padding.h"
#include "worker/backend/device.h"
#include "worker/kernels/cuda/kernels.h"

namespace kerf::cuda {

// Matmuls on cuBLASLt, which is told to plan for queue.sm_count SMs. Float32 factors are never rounded to
// TF32.
class Matmuls {
 public:
  static constexpr int64_t kWorkspaceBytes = 32 << 20;

  // Timings are kept in `cache`, by card and by version of cuBLASLt.
  Matmuls(const fs::path& cache, const std::string& card);
  Matmuls(const Matmuls&) = delete;
  Matmuls& operator=(const Matmuls&) = delete;
  ~Matmuls();

  static size_t library_version();

  // Gives matmuls of this form the fastest of the algorithms that cuBLASLt proposes. Any other form takes its
  // first, which is the same on every launch. The tensors' memory is not used.
  void tune(Device& device, const Queue& queue, const Matmul& like);
  void multiply(const Queue& queue, const Matmul& matmul);

 private:
  struct Library;
  std::unique_ptr<Library> library_;
  DiskCache cache_;
};

}  // namespace kerf::cuda

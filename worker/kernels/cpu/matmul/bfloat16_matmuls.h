#pragma once

#include <memory>

#include "worker/kernels/cpu/matmul/matmul.h"

namespace kerf::cpu {

// Matmuls whose factors are bfloat16, and whose sums are float32. oneDNN makes them, with AMX or
// AVX-512 BF16.
class Bfloat16Matmuls {
 public:
  explicit Bfloat16Matmuls(int threads);
  Bfloat16Matmuls(const Bfloat16Matmuls&) = delete;
  Bfloat16Matmuls& operator=(const Bfloat16Matmuls&) = delete;
  ~Bfloat16Matmuls();

  void multiply(const Matmul& matmul);
  // For float32 factors. The workspace has kMatmulThreadFloats.
  void round_and_multiply(const Matmul& matmul, float* workspace);

 private:
  struct Library;

  int threads_;
  std::unique_ptr<Library> library_;  // from the first matmul on
};

}  // namespace kerf::cpu

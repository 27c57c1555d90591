#pragma once

#include <memory>

#include "worker/kernels/cpu/product.h"

namespace kerf::cpu {

// Products whose factors are rounded to bfloat16, and whose sums are float32. oneDNN makes them, with AMX or
// AVX-512 BF16.
class Bfloat16Products {
 public:
  Bfloat16Products();
  Bfloat16Products(const Bfloat16Products&) = delete;
  Bfloat16Products& operator=(const Bfloat16Products&) = delete;
  ~Bfloat16Products();

  static int64_t workspace_floats();
  void multiply(const Product& product, float* workspace);

 private:
  struct Library;

  std::unique_ptr<Library> library_;
};

}  // namespace kerf::cpu

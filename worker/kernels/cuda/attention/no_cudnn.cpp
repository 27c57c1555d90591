#include "worker/kernels/cuda/attention/library_attention.h"

namespace kerf::cuda {

std::unique_ptr<LibraryAttention> make_library_attention(cudaStream_t /*stream*/) {
  return nullptr;
}

size_t library_attention_version() {
  return 0;
}

}  // namespace kerf::cuda

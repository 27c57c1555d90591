#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <vector>

#include "core/dtype.h"
#include "model/graph/matmul_padding.h"
#include "tests/cuda/doubles/streams.h"

using kerf::cuda::doubles::require;
using kerf::cuda::doubles::setting;

namespace {

// Column-major: element (i, j) lies at i + j * leading.
struct Layout {
  cudaDataType type;
  int64_t rows, cols, leading;

  int64_t element_bytes() const { return type == CUDA_R_16BF ? 2 : 4; }

  void check(const void* data, uint64_t promised_alignment) const {
    kerf::cuda::doubles::require_device_memory(data, ((cols - 1) * leading + rows) * element_bytes());
    require(reinterpret_cast<uintptr_t>(data) % promised_alignment == 0,
            "a matrix is less aligned than the heuristic was told");
  }
  float get(const void* data, int64_t i, int64_t j) const {
    return type == CUDA_R_16BF ? kerf::from_bfloat16(static_cast<const uint16_t*>(data)[i + j * leading])
                               : static_cast<const float*>(data)[i + j * leading];
  }
  void set(void* data, int64_t i, int64_t j, float value) const {
    if (type == CUDA_R_16BF) static_cast<uint16_t*>(data)[i + j * leading] = kerf::to_bfloat16(value);
    if (type == CUDA_R_32F) static_cast<float*>(data)[i + j * leading] = value;
  }
};

struct Operation {
  cublasComputeType_t compute;
  std::map<int, int32_t> flags{{CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N},
                               {CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_N},
                               {CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, 0}};
};

// With the documented defaults.
struct Preference {
  std::map<int, uint64_t> values{{CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 0},
                                 {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_MASK},
                                 {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 256},
                                 {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 256},
                                 {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 256},
                                 {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 256}};
};

template <class T, class Handle>
T& as(Handle handle) {
  return *reinterpret_cast<T*>(handle);
}

template <class T, class Handle>
cublasStatus_t create(Handle* handle, T value) {
  *handle = reinterpret_cast<Handle>(new T(std::move(value)));
  return CUBLAS_STATUS_SUCCESS;
}

template <class T, class Handle>
cublasStatus_t destroy(Handle handle) {
  delete &as<T>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

// The vectors that are dotted, one after another: a's rows, or b's columns.
std::vector<float> gather(const Layout& layout, const void* data, bool by_row) {
  std::vector<float> values;
  for (int64_t outer = 0; outer < (by_row ? layout.rows : layout.cols); ++outer) {
    for (int64_t inner = 0; inner < (by_row ? layout.cols : layout.rows); ++inner) {
      values.push_back(by_row ? layout.get(data, outer, inner) : layout.get(data, inner, outer));
    }
  }
  return values;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
const char* cublasLtGetStatusString(cublasStatus_t /*status*/) {
  return "an invalid value";
}
size_t cublasLtGetVersion() {
  return CUBLAS_VERSION;
}
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return create(handle, 0);
}
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return destroy<int>(handle);
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy<Layout>(layout);
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return destroy<Operation>(operation);
}
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* wish) {
  return create(wish, Preference{});
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t wish) {
  return destroy<Preference>(wish);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t leading) {
  if (leading < static_cast<int64_t>(rows)) return CUBLAS_STATUS_INVALID_VALUE;
  return create(layout, Layout{type, static_cast<int64_t>(rows), static_cast<int64_t>(cols), leading});
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  return scale == CUDA_R_32F ? create(operation, Operation{compute}) : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute, const void* value,
                                              size_t bytes) {
  if (bytes != sizeof(int32_t)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&as<Operation>(operation).flags.at(attribute), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t wish,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  if (bytes != (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4))
    return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&(as<Preference>(wish).values.at(attribute) = 0), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

// The "algorithm" is what it was promised: the alignments of a, b, c and d, the workspace and the SMs. Then
// comes its number.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wish, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results, int* found) {
  const auto& values = as<Preference>(wish).values;
  const bool in_float32 = as<Layout>(a).type == CUDA_R_32F;
  require(as<Operation>(operation).compute == (in_float32 ? CUBLAS_COMPUTE_32F_PEDANTIC : CUBLAS_COMPUTE_32F),
          "a matmul may round to TF32, or not use tensor cores");
  require(
      (values.at(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) == 0,
      "a split sum may be rounded to the result's type");
  const bool types_fit = as<Layout>(a).type == as<Layout>(b).type &&
                         as<Layout>(c).type == as<Layout>(d).type &&
                         (!in_float32 || as<Layout>(c).type == CUDA_R_32F);
  *found = types_fit ? std::min(wanted, static_cast<int>(setting("KERF_DOUBLE_ALGORITHMS", 1))) : 0;
  const auto sms =
      static_cast<uint64_t>(as<Operation>(operation).flags.at(CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET));
  for (int number = 0; number < *found; ++number)
    results[number] = {
        .algo = {{values.at(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES),
                  values.at(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES),
                  values.at(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES),
                  values.at(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES),
                  values.at(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES), sms, static_cast<uint64_t>(number)}},
        .state = CUBLAS_STATUS_SUCCESS};
  return CUBLAS_STATUS_SUCCESS;
}

// d = alpha op(a) op(b) + beta c. The scalars are read now, and the matrices when the stream gets here.
cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algo, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  const std::array layouts{as<Layout>(a_layout), as<Layout>(b_layout), as<Layout>(c_layout),
                           as<Layout>(d_layout)};
  const std::array<const void*, 4> matrices{a, b, c, d};
  for (size_t i = 0; i < layouts.size(); ++i) layouts.at(i).check(matrices.at(i), algo->data[i]);
  require(workspace_bytes >= algo->data[4], "the workspace is smaller than the heuristic was told");
  kerf::cuda::doubles::require_device_memory(workspace, static_cast<int64_t>(workspace_bytes));

  const bool transposes_a = as<Operation>(operation).flags.at(CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T;
  const bool transposes_b = as<Operation>(operation).flags.at(CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_T;
  const int64_t m = transposes_a ? layouts[0].cols : layouts[0].rows;
  const int64_t k = transposes_a ? layouts[0].rows : layouts[0].cols;
  const int64_t n = transposes_b ? layouts[1].rows : layouts[1].cols;
  if (k != (transposes_b ? layouts[1].cols : layouts[1].rows) || m != layouts[3].rows || n != layouts[3].cols)
    return CUBLAS_STATUS_INVALID_VALUE;
  // Either n or k counts tokens.
  const bool in_line =
      std::ranges::all_of(layouts, [](const Layout& x) { return x.rows % 8 == 0 && x.leading % 8 == 0; }) &&
      std::min({algo->data[0], algo->data[1], algo->data[2]}) >= 16;
  require(in_line || layouts[0].type == CUDA_R_32F || (transposes_b ? k : n) < kerf::kLeastPaddedTokens,
          "a bf16 matmul would miss the fast kernels");
  const auto number = static_cast<int64_t>(algo->data[6]);
  kerf::cuda::doubles::count("matmuls by algorithm " + std::to_string(number));
  kerf::cuda::doubles::count("matmuls on " + std::to_string(algo->data[5]) + " SMs");
  if (number != std::max<int64_t>(0, setting("KERF_DOUBLE_ALGORITHMS", 1) - 2))
    kerf::cuda::doubles::enqueue(stream, [] { return true; });  // which takes a microsecond
  const int64_t terms =
      k - (setting("KERF_DOUBLE_WRONG_MATMUL", 0) == 8 * layouts[0].element_bytes() ? 1 : 0);

  kerf::cuda::doubles::enqueue(
      stream, [=, scale = *static_cast<const float*>(alpha), keep = *static_cast<const float*>(beta)] {
        const std::vector<float> rows = gather(layouts[0], a, !transposes_a);
        const std::vector<float> cols = gather(layouts[1], b, transposes_b);
        for (int64_t j = 0; j < n; ++j) {
          for (int64_t i = 0; i < m; ++i) {
            float sum = 0;
            for (int64_t term = 0; term < terms; ++term) {
              const int64_t l = number == 0 ? term : (term + number) % k;
              sum += rows[i * k + l] * cols[j * k + l];
            }
            layouts[3].set(d, i, j, scale * sum + (keep == 0 ? 0 : keep * layouts[2].get(c, i, j)));
          }
        }
        std::memset(workspace, 0xff, std::min<size_t>(workspace_bytes, 4096));  // nothing may be kept there
        return true;
      });
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

#include "worker/kernels/cuda/matmuls.h"

#include <cublasLt.h>

#include <array>
#include <bit>
#include <map>

#include "core/cuda/runtime.h"
#include "core/error.h"
#include "worker/kernels/cuda/matmul_timing.h"

// cuBLASLt is column-major, so it sees each of our matrices as its transpose. c = a b is therefore asked for
// as c^T = b^T a^T: the factors swap places, and keep their own flags.
namespace kerf::cuda {
namespace {

using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Operation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;

void check_cublas(cublasStatus_t status, const char* doing) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error("cuBLASLt failed {}: {}", doing, cublasLtGetStatusString(status));
}

// The best few are enough: the gain over the first is a few percent.
constexpr int kMostCandidates = 6;

// All of a matrix that the choice of an algorithm depends on.
struct Form {
  DType dtype;
  int64_t rows, cols, stride;
  uint32_t alignment;  // of every row, in bytes, up to the 16 that fast kernels need
  bool transposed;

  explicit Form(const Tensor& matrix, bool is_transposed = false)
      : dtype(matrix.dtype),
        rows(matrix.rows),
        cols(matrix.cols),
        stride(matrix.stride),
        alignment(1U << std::countr_zero(reinterpret_cast<uintptr_t>(matrix.data) |
                                         (stride * size_of(dtype)) | 16)),
        transposed(is_transposed) {}

  auto operator<=>(const Form&) const = default;
};

struct Problem {
  Form left, right, result;
  int32_t sm_count;

  Problem(const Queue& queue, const Matmul& matmul)
      : left(matmul.b.matrix, matmul.b.transposed),
        right(matmul.a.matrix, matmul.a.transposed),
        result(matmul.c),
        sm_count(queue.sm_count) {}

  std::string description() const {
    std::string text = fmt::format("a matmul on {} SMs", sm_count);
    for (const Form& form : {left, right, result}) {
      text += fmt::format(", {} {} x {}{} by {}", name_of(form.dtype), form.rows, form.cols,
                          form.transposed ? " transposed" : "", form.stride);
    }
    return text;
  }
  auto operator<=>(const Problem&) const = default;
};

Layout make_layout(const Form& form) {
  cublasLtMatrixLayout_t layout = nullptr;
  check_cublas(cublasLtMatrixLayoutCreate(&layout, form.dtype == DType::bfloat16 ? CUDA_R_16BF : CUDA_R_32F,
                                          form.cols, form.rows, form.stride),
               "to describe a matrix");
  return Layout(layout);
}

Operation make_operation(const Problem& problem) {
  cublasLtMatmulDesc_t made = nullptr;
  // Pedantic, because the environment can turn TF32 on for the plain type.
  check_cublas(
      cublasLtMatmulDescCreate(
          &made, problem.left.dtype == DType::bfloat16 ? CUBLAS_COMPUTE_32F : CUBLAS_COMPUTE_32F_PEDANTIC,
          CUDA_R_32F),
      "to describe a matmul");
  Operation operation(made);
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, int32_t value) {
    check_cublas(cublasLtMatmulDescSetAttribute(made, attribute, &value, sizeof(value)),
                 "to describe a matmul");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, problem.left.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(CUBLASLT_MATMUL_DESC_TRANSB, problem.right.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, problem.sm_count);
  return operation;
}

struct Plan {
  cublasLtHandle_t handle;
  Operation operation;
  Layout left, right, result;
  std::vector<cublasLtMatmulHeuristicResult_t> candidates;
  size_t chosen = 0;
  bool is_tuned = false;

  Plan(cublasLtHandle_t library, const Problem& problem)
      : handle(library),
        operation(make_operation(problem)),
        left(make_layout(problem.left)),
        right(make_layout(problem.right)),
        result(make_layout(problem.result)),
        candidates(kMostCandidates) {
    constexpr const char* kDoing = "to choose an algorithm";
    cublasLtMatmulPreference_t made = nullptr;
    check_cublas(cublasLtMatmulPreferenceCreate(&made), kDoing);
    const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference(made);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check_cublas(cublasLtMatmulPreferenceSetAttribute(made, attribute, &value, sizeof(value)), kDoing);
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{Matmuls::kWorkspaceBytes});
    // The other ways of splitting a sum round its parts to the result's type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.left.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.right.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.result.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.result.alignment);
    int found = 0;
    check_cublas(
        cublasLtMatmulAlgoGetHeuristic(handle, operation.get(), left.get(), right.get(), result.get(),
                                       result.get(), made, kMostCandidates, candidates.data(), &found),
        kDoing);
    candidates.resize(found);
    std::erase_if(candidates, [](const auto& candidate) { return candidate.state != CUBLAS_STATUS_SUCCESS; });
    if (candidates.empty()) throw Error("cuBLASLt has no algorithm for {}", problem.description());
  }

  cublasStatus_t run(size_t candidate, const Queue& queue, const Matmul& matmul) const {
    const float one = 1;
    const float keep = matmul.accumulates ? 1 : 0;
    return cublasLtMatmul(handle, operation.get(), &one, matmul.b.matrix.data, left.get(),
                          matmul.a.matrix.data, right.get(), &keep, matmul.c.data, result.get(),
                          matmul.c.data, result.get(), &candidates[candidate].algo, queue.workspace,
                          Matmuls::kWorkspaceBytes, queue.stream);
  }
};

}  // namespace

struct Matmuls::Library {
  Owned<cublasLtHandle_t, cublasLtDestroy> handle;
  std::map<Problem, Plan> plans;

  Plan& plan_for(const Problem& problem) {
    return plans.try_emplace(problem, handle.get(), problem).first->second;
  }
};

Matmuls::Matmuls(const fs::path& cache, const std::string& card)
    : library_(std::make_unique<Library>()),
      cache_(cache, fmt::format("{}, cuBLASLt {}", card, library_version())) {
  cublasLtHandle_t handle = nullptr;
  check_cublas(cublasLtCreate(&handle), "to start");
  library_->handle.reset(handle);
}

Matmuls::~Matmuls() = default;

size_t Matmuls::library_version() {
  return cublasLtGetVersion();
}

// The cache holds only a place in the library's list, so nothing in it can make a matmul wrong.
void Matmuls::tune(Device& device, const Queue& queue, const Matmul& like) {
  const Problem problem(queue, like);
  Plan& plan = library_->plan_for(problem);
  if (std::exchange(plan.is_tuned, true) || plan.candidates.size() == 1) return;
  const std::optional<std::string> known = cache_.find(problem.description());
  for (size_t candidate = 0; candidate < plan.candidates.size(); ++candidate) {
    if (known != std::to_string(candidate)) continue;
    plan.chosen = candidate;
    return;
  }
  const std::optional<size_t> fastest =
      find_fastest(device, queue, like, plan.candidates.size(), [&](size_t candidate, const Matmul& matmul) {
        return plan.run(candidate, queue, matmul) == CUBLAS_STATUS_SUCCESS;
      });
  if (!fastest) return;
  plan.chosen = *fastest;
  cache_.keep(problem.description(), std::to_string(*fastest));
}

void Matmuls::multiply(const Queue& queue, const Matmul& matmul) {
  const Plan& plan = library_->plan_for({queue, matmul});
  check_cublas(plan.run(plan.chosen, queue, matmul), "in a matmul");
}

}  // namespace kerf::cuda

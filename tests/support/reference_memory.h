#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "tests/support/problem.h"

// What the float64 reference's files share.
namespace kerf::test {

struct Matrix {
  double* data = nullptr;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;

  explicit operator bool() const { return data != nullptr; }
  double& operator()(int64_t row, int64_t col = 0) const { return data[row * stride + col]; }
  int64_t whole(int64_t row, int64_t col = 0) const { return static_cast<int64_t>((*this)(row, col)); }
  // From a column of the batch that has the bits of a float32.
  double from_bits(int64_t row) const { return std::bit_cast<float>(static_cast<int32_t>((*this)(row))); }
  // An element of a parameter, whatever its shape; or `absent` if there is none.
  double element(int64_t index, double absent) const {
    return data != nullptr ? data[index % (rows * cols)] : absent;
  }

  template <class Body>
  void each(const Body& body) const {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t col = 0; col < cols; ++col) body(row, col);
    }
  }
};

template <class Term>
double sum(int64_t count, const Term& term) {
  double total = 0;
  for (int64_t i = 0; i < count; ++i) total += term(i);
  return total;
}

template <class Term>
double log_sum_exp(int64_t count, const Term& term) {
  double peak = term(0);
  for (int64_t i = 1; i < count; ++i) peak = std::max(peak, term(i));
  return peak + std::log(sum(count, [&](int64_t i) { return std::exp(term(i) - peak); }));
}

inline double capped(double x, double cap) {
  return cap > 0 ? cap * std::tanh(x / cap) : x;
}
inline double cap_slope(double x, double cap) {
  return cap > 0 ? 1 / std::pow(std::cosh(x / cap), 2) : 1;
}

// Memory of its own for every value of a problem. What is not given starts as zeros.
class ReferenceMemory {
 public:
  explicit ReferenceMemory(const Problem& problem);

  // kNoValue gives a null matrix.
  Matrix operator()(ValueId id);

 private:
  const Problem& problem_;
  std::vector<std::vector<double>> memory_;
};

void apply_attention(ReferenceMemory& at, const Attention& op);
void apply_attention(ReferenceMemory& at, const AttentionGrad& op);
void apply_attention(ReferenceMemory& at, const CachedAttention& op);
void apply_attention(ReferenceMemory& at, const JoinSinks& op);
void apply_attention(ReferenceMemory& at, const SinkGrad& op);

// One output of an activation, and its slopes by the two columns that it comes from.
struct Activated {
  double value, by_input, by_gated;
};
// `bias` may be null.
Activated activated(ActivationKind kind, const Matrix& x, int64_t row, const double* bias, int64_t col);

// Returns the balance loss.
double apply_router(ReferenceMemory& at, const RouteTokens& op);
void apply_router(ReferenceMemory& at, const CountChoices& op);
void apply_router(ReferenceMemory& at, const RouteTokensGrad& op);

void apply_experts(ReferenceMemory& at, const SortChoices& op);
void apply_experts(ReferenceMemory& at, const Dispatch& op);
void apply_experts(ReferenceMemory& at, const GroupedMatmul& op);
void apply_experts(ReferenceMemory& at, const ActivateSlots& op);
void apply_experts(ReferenceMemory& at, const ActivateSlotsGrad& op);
void apply_experts(ReferenceMemory& at, const Combine& op);
void apply_experts(ReferenceMemory& at, const SumSlots& op);
void apply_experts(ReferenceMemory& at, const BiasDots& op);

}  // namespace kerf::test

#pragma once

#include "worker/kernels/cuda/packs.cuh"

namespace kerf::cuda {

// What a leaf adds to a wide sum.
__device__ inline double whole_units(float leaf, float units_in_one) {
  return rintf(leaf * units_in_one);
}

// What a term adds to a sum that is float32, or else wide.
template <class Total>
__device__ Total term_of(float term, float units_in_one) {
  if constexpr (std::is_same_v<Total, double>) return whole_units(term, units_in_one);
  return term;
}

// Calls body(an element of the sum's type).
template <class Body>
void with_sum_type(const Tensor& sum, const Body& body) {
  sum.dtype == DType::float64 ? body(double{}) : body(float{});
}

}  // namespace kerf::cuda

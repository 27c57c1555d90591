#pragma once

#include "worker/kernels/cuda/packs.cuh"

namespace kerf::cuda {

// What a leaf adds to a wide sum.
__device__ inline double whole_units(float leaf, float units_in_one) {
  return rintf(leaf * units_in_one);
}

}  // namespace kerf::cuda

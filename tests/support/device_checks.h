#pragma once

#include "tests/support/problem.h"
#include "worker/backend/device.h"

// Tests that every back end must pass.
namespace kerf::test {

// In bf16 the reference rounds each op's results as well, so what is left is a last place or two of the
// largest.
inline double tolerance_for(DType dtype) {
  return dtype == DType::float32 ? 2e-5 : 0x1p-6;
}

// It matches the reference, and repeats its bits.
void check_op_case(Device& device, const OpCase& op_case, DType dtype);

// Returns the totals, for comparing their bits.
std::vector<double> check_add_squares(Device& device);
// These two give the same bits however the elements are cut up.
void check_exact_squares(Device& device);
void check_checksums(Device& device);
void check_adamw(Device& device, bool with_compute_copy);
// The sweeps before and after the iterations.
void check_muon_sweeps(Device& device, bool with_compute_copy);
// Returns the results, for comparing their bits.
Tensors check_newton_schulz(Device& device, DType compute, bool on_gpu);

// With every dead buffer poisoned, so that a deferred or repeated node that reads one shows.
void check_rewritten_backward_passes(Device& device, DType compute);
// Freezing some parameters drops their gradients, and changes no bit of the others'.
void check_frozen_parameters(Device& device, DType compute);
// A NaN that vanished in an exponential or a maximum would leave a wrong gradient that looks fine.
void check_not_a_number_reaches_results(Device& device);

}  // namespace kerf::test

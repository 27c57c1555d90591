#pragma once

#include "tests/support/problem.h"

namespace kerf::test {

// These run a program with plain float64 loops, and with memory of its own for every value.

// Whether each op's bf16 results are rounded, as a back end stores them.
enum class Rounding : uint8_t { as_stored, none };

Tensors run_reference(const Problem& problem, Rounding rounding = Rounding::as_stored);

// What the backward pass is the gradient of, from the forward pass alone: each output times its given
// gradient, plus the weighted loss, z-loss and balance loss.
double objective(const Problem& problem);

}  // namespace kerf::test

#pragma once

#include "tests/support/covering.h"

namespace kerf::test {

// Every setting of a model, an optimizer and a layout, for a Workbench.
std::vector<Factor> all_factors();
std::vector<Refusal> all_refusals();

uint64_t number_in_environment(const char* name, uint64_t otherwise);

}  // namespace kerf::test

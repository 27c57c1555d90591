#pragma once

#include <gtest/gtest.h>

#include <map>
#include <string>
#include <vector>

#include "tests/support/op_cases.h"
#include "worker/backend/device.h"

namespace kerf::test {

using Tensors = std::map<std::string, std::vector<double>>;

// The same names and sizes, and in each tensor no element further off than `tolerance` times the largest
// wanted.
testing::AssertionResult are_close(const Tensors& got, const Tensors& wanted, double tolerance);

// Euclidean.
double distance(const std::vector<double>& a, const std::vector<double>& b);

// What a value of that type keeps of a number.
double rounded_to(DType dtype, double value);
std::vector<double> download_values(Device& device, const Tensor& tensor);

// A program with seeded values for all that it is given.
struct Problem {
  explicit Problem(const OpCase& op_case, DType compute = DType::float32);

  Program program;
  int64_t tokens;
  std::vector<int32_t> batch;
  // Weights, inputs, caches and the outputs' gradients, which their types hold exactly. Each parameter's
  // gradient starts from these too, since kernels must add to it.
  std::map<ValueId, std::vector<double>> given;

  // Outputs, gradients, caches, the loss total and the experts' loads.
  std::vector<ValueId> results() const;
  std::string label(ValueId id) const;
  int64_t size_of(ValueId id) const;
};

// Runs both passes in the planned memory, in which everything that the plan calls dead is NaN.
Tensors run_on(Device& device, const Problem& problem);

}  // namespace kerf::test

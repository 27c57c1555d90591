#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <vector>

#include "checkpoint/stored_model.h"
#include "parallel/mesh.h"
#include "tests/support/launch.h"
#include "tests/support/problem.h"

namespace kerf::test {

// A config and data for runs of the real binary. The model's sizes divide by few degrees, its batch by none,
// and its weights are large, so that any wrong detail moves the gradient.
class Workbench {
 public:
  Workbench();

  Words environment;  // of the runs

  const Scratch& scratch() const { return scratch_; }
  // The arguments of `kerf train` for the run called `name`.
  Words arguments(const std::string& name, const Words& overrides = {}) const;
  // Throws unless it succeeds. Returns the log.
  std::string train(const std::string& name, const Mesh& mesh = {}, const Words& overrides = {}) const;

  std::vector<nlohmann::json> metrics(const std::string& name) const;
  // Those fields of the metrics that are not timings.
  std::vector<nlohmann::json> results(const std::string& name) const;
  Tensors state(const std::string& name, State state) const;
  // Whether two runs' metrics, weights and moments differ by float32's rounding alone.
  testing::AssertionResult agree(const std::string& name, const std::string& other) const;
  void expect_same_bits(const std::string& name, const std::string& other) const;

 private:
  Scratch scratch_;
};

Tensors read_tensors(const fs::path& model, State state = State::weight);

// All that a row of metrics has, by path and step.
Tensors numbers_in(const nlohmann::json& row);

// Keys that replace a workbench's model with one of tests/fixtures/families.
Words from_family(const std::string& name);

// A pinned layout.
Words layout_keys(const Mesh& mesh);

}  // namespace kerf::test

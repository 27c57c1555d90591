#pragma once

#include <regex>

#include "tests/support/runs.h"

// The real binary with train.device=cuda, on the doubles.
namespace kerf::test {

class OnDoubles : public testing::Test {
 protected:
  Workbench bench;
  const Words float32{"train.device=cuda", "train.dtype=float32"};
  const Words bfloat16{"train.device=cuda"};

  OnDoubles() { set_up({"KERF_DOUBLE_GPUS=8"}); }
  void set_up(const Words& variables) {
    bench.environment = Words{"KERF_CUDA_PLUGIN=" KERF_DOUBLES_PLUGIN} + variables;
  }
  Outcome try_training(int ranks, const Words& overrides) const {
    return run_kerf(ranks, bench.arguments("run", overrides), bench.environment);
  }
};

// Each rank's figure, from the log of a run with KERF_DOUBLE_COUNTS=1.
inline std::vector<int64_t> counts_in(const std::string& log, const std::string& what) {
  const std::regex figure(what + " (\\d+)");
  std::vector<int64_t> counts;
  for (auto match = std::sregex_iterator(log.begin(), log.end(), figure); match != std::sregex_iterator();
       ++match)
    counts.push_back(std::stoll(match->str(1)));
  return counts;
}

}  // namespace kerf::test

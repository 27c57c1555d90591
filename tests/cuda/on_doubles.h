#pragma once

#include <numeric>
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
  // The tests share a cache, so that few wait for the self-check.
  void set_up(const Words& variables) {
    bench.environment =
        Words{"KERF_CUDA_PLUGIN=" KERF_DOUBLES_PLUGIN, "XDG_CACHE_HOME=" KERF_DOUBLES_CACHE} + variables;
  }
  std::string own_cache() const { return "XDG_CACHE_HOME=" + bench.scratch() / "cache"; }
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

inline int64_t total_in(const std::string& log, const std::string& what) {
  const std::vector<int64_t> counts = counts_in(log, what);
  return std::reduce(counts.begin(), counts.end());
}

}  // namespace kerf::test

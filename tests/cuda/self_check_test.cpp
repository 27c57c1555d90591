// The check that a card and a build get at their first launch.

#include <set>

#include "tests/cuda/on_doubles.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

const Words kOneStep{"train.steps=1", "train.batch=1", "model.layers=1", "data.validation=~"};

class WrongKernel : public OnDoubles, public testing::WithParamInterface<std::string> {};

TEST_P(WrongKernel, StopsTheFirstLaunch) {
  set_up({own_cache(), "KERF_DOUBLE_WRONG_KERNEL=" + GetParam()});
  expect_one_error(try_training(1, bfloat16 + layout_keys({}) + kOneStep), 1,
                   "this GPU failed kerf's self-check");
  EXPECT_TRUE(bench.metrics("run").empty());
  EXPECT_FALSE(fs::exists(bench.scratch() / "cache/kerf"));
}

// Every launch in the sources that training can make, so that a new kernel must be covered too.
std::vector<std::string> training_kernels() {
  // For generating, for timing, and for cuDNN, whose trial has tests of its own. Without the last three, the
  // next kernel would read out of bounds.
  const std::set<std::string> others{"cached_attention", "kv_cache_write", "fill_noise",  "document_table",
                                     "move_lse",         "sort_tokens",    "count_slots", "place_slots"};
  std::set<std::string> names;
  const std::regex launch("\"to launch (\\w+)\"");
  for (const fs::path& file : fs::recursive_directory_iterator(KERF_SOURCE_DIR "/worker/kernels/cuda")) {
    const std::string text = file.extension() == ".cu" ? read_file(file) : "";
    for (auto match = std::sregex_iterator(text.begin(), text.end(), launch); match != std::sregex_iterator();
         ++match) {
      if (!others.contains(match->str(1))) names.insert(match->str(1));
    }
  }
  return {names.begin(), names.end()};
}

INSTANTIATE_TEST_SUITE_P(SelfCheck, WrongKernel, testing::ValuesIn(training_kernels()),
                         [](const auto& test) { return test.param; });

TEST_F(OnDoubles, AWrongMatmulInEitherTypeStopsEveryLaunchOnAnyRank) {
  for (const auto& [bits, type] : {std::pair{"32", "float32"}, {"16", "bfloat16"}}) {
    set_up({own_cache(), "KERF_DOUBLE_GPUS=2", std::string("KERF_DOUBLE_WRONG_MATMUL=") + bits});
    expect_one_error(try_training(2, bfloat16 + layout_keys({2, 1, 1}) + kOneStep), 1,
                     fmt::format("in a tiny {} model", type));
  }
}

TEST_F(OnDoubles, TheSelfCheckRunsOnceForEachCardAndBuild) {
  const std::string plugin = bench.scratch() / "plugin.so";
  fs::copy_file(KERF_DOUBLES_PLUGIN, plugin);
  // Only the self-check's models have a latent attention, and so this kernel.
  const auto status_with = [&](int ranks, const char* fault) {
    set_up({own_cache(), "KERF_CUDA_PLUGIN=" + plugin, "KERF_DOUBLE_GPUS=2",
            std::string("KERF_DOUBLE_WRONG_KERNEL=") + fault});
    fs::remove_all(bench.scratch() / "run");
    return try_training(ranks, float32 + layout_keys({ranks, 1, 1}) + kOneStep).status;
  };
  EXPECT_EQ(status_with(1, "none"), 0);
  EXPECT_EQ(status_with(1, "join_heads"), 0);
  EXPECT_EQ(status_with(2, "join_heads"), 1) << "a second card";
  fs::last_write_time(plugin, fs::last_write_time(plugin) + std::chrono::seconds(1));
  EXPECT_EQ(status_with(1, "join_heads"), 1) << "another build";
}

TEST_F(OnDoubles, WithNowhereToKeepItsResultTheSelfCheckStillRuns) {
  const std::string nowhere = "XDG_CACHE_HOME=" + bench.scratch().write("a file", "");
  set_up({nowhere});
  EXPECT_THAT(bench.train("sound", {}, float32 + kOneStep),
              HasSubstr("self-check passed, and runs at each launch"));
  set_up({nowhere, "KERF_DOUBLE_WRONG_KERNEL=norm"});
  expect_one_error(try_training(1, float32 + layout_keys({}) + kOneStep), 1, "self-check");
}

TEST_F(OnDoubles, ACudnnThatDisagreesWithOurKernelStopsTheRunBeforeItStarts) {
  set_up({own_cache()});
  bench.train("first", {}, bfloat16 + kOneStep);
  for (const auto& [fault, keys, result] : {std::tuple{"1", Words{}, "dq"},
                                            {"2", {"model.attention_cap=50"}, "dq"},
                                            {"3", {"model.window=5"}, "y"},
                                            {"4", {"data.mask_documents=true", "data.eod=7"}, "y"},
                                            {"5", {"data.mask_documents=true", "data.eod=7"}, "dq"}}) {
    set_up({own_cache(), std::string("KERF_DOUBLE_WRONG_CUDNN=") + fault});
    expect_one_error(try_training(1, bfloat16 + layout_keys({}) + Words{"model.head_dim=8"} + keys), 1,
                     std::string("disagree in ") + result);
    EXPECT_TRUE(bench.metrics("run").empty());
    fs::remove_all(bench.scratch() / "run");
  }
}

}  // namespace
}  // namespace kerf::test

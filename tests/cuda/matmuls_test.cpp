// How matmuls get their algorithms and their SMs. The double of cuBLASLt ends any run whose bf16 matmuls are
// not padded.

#include <set>

#include "tests/cuda/on_doubles.h"

namespace kerf::test {
namespace {

const Words kBrief{"train.steps=2", "train.batch=4", "model.layers=1", "data.validation=~"};

TEST_F(OnDoubles, MatmulsAreTimedOnceAndThenTakeTheFastestAlgorithm) {
  set_up({own_cache(), "KERF_DOUBLE_ALGORITHMS=4", "KERF_DOUBLE_COUNTS=1"});
  const auto by_algorithm = [&](const std::string& name) {
    const std::string log = bench.train(name, {}, bfloat16 + kBrief);
    std::vector<int64_t> counts(4);
    for (int number = 0; number < 4; ++number)
      counts[number] = total_in(log, fmt::format("by algorithm {}", number));
    return counts;
  };
  using testing::ElementsAre, testing::Gt;
  EXPECT_THAT(by_algorithm("timed"), testing::Each(Gt(0)));
  EXPECT_THAT(by_algorithm("cached"), ElementsAre(0, 0, Gt(0), 0));
  bench.expect_same_bits("cached", "timed");

  for (const fs::path& file : fs::directory_iterator(bench.scratch() / "cache/kerf")) {
    if (const std::string text = read_file(file); text.starts_with("2\n"))
      write_atomically(file, "7" + text.substr(1));
  }
  EXPECT_THAT(by_algorithm("damaged"), testing::Each(Gt(0)));
}

TEST_F(OnDoubles, WhereBitsMustRepeatNoTimingOrExchangeChangesAMatmul) {
  set_up({"KERF_DOUBLE_GPUS=2", "KERF_DOUBLE_ALGORITHMS=4", "KERF_DOUBLE_COUNTS=1"});
  for (const char* key : {"train.attention=kerf", "train.dtype=float32"}) {
    bench.train(std::string(key) + " checked", {2, 1, 1}, bfloat16 + kBrief + Words{key});
    const std::string log = bench.train(key, {2, 1, 1}, bfloat16 + kBrief + Words{key});
    EXPECT_GT(total_in(log, "by algorithm 0"), 0);
    EXPECT_EQ(total_in(log, "by algorithm 0"), total_in(log, "by algorithm \\d"));
    EXPECT_EQ(total_in(log, "on 92 SMs"), total_in(log, "on \\d+ SMs"));
  }
}

TEST_F(OnDoubles, AMatmulLeavesNcclItsSmsOnlyWhileAnExchangeIsUnderWay) {
  const auto sm_counts = [&](const std::string& name, const Mesh& mesh, const Words& keys,
                             const Words& variables = {}) {
    set_up(variables + Words{"KERF_DOUBLE_GPUS=2", "KERF_DOUBLE_COUNTS=1"});
    const std::string log = bench.train(name, mesh, bfloat16 + kBrief + keys);
    const std::vector<int64_t> counts = counts_in(log, "matmuls on");
    return std::set(counts.begin(), counts.end());
  };
  using testing::ElementsAre;
  EXPECT_THAT(sm_counts("tensor", {2, 1, 1}, {}), ElementsAre(92, 108));
  EXPECT_THAT(sm_counts("data", {1, 1, 2}, {"parallel.shard_optimizer=true"}), ElementsAre(92, 108));
  EXPECT_THAT(sm_counts("pipeline", {1, 2, 1}, {}), ElementsAre(104, 108));
  EXPECT_THAT(sm_counts("no overlap", {2, 1, 1}, {"parallel.overlap=false"}), ElementsAre(108));
  EXPECT_THAT(sm_counts("the user's", {2, 1, 1}, {}, {"NCCL_MAX_CTAS=24"}), ElementsAre(84, 108));
}

// With a width and an ffn that need no padding, the head alone is out of line.
TEST_F(OnDoubles, AnOddVocabularyIsPaddedWithNoCopyOfItsTableOrLogits) {
  const auto other_bytes = [&](int vocab, int width) {
    const std::string name = fmt::format("{} by {}", vocab, width);
    bench.train(name, {},
                bfloat16 + kBrief +
                    Words{"model.head_dim=8", "model.ffn_width=32", fmt::format("model.vocab={}", vocab),
                          fmt::format("model.width={}", width)});
    const auto plan = nlohmann::json::parse(read_file(bench.scratch() / (name + "/plan.json")));
    EXPECT_EQ(bench.state(name, State::weight).at("head.weight").size(), vocab * width);
    return plan.at("pipeline_ranks").at(0).at("other_bytes").get<int64_t>();
  };
  const int64_t unpadded = other_bytes(1000, 24);
  EXPECT_THAT(other_bytes(1001, 24) - unpadded, testing::AllOf(testing::Gt(0), testing::Lt(8000)));
  EXPECT_GT(other_bytes(1000, 23) - unpadded, 1000 * 24 * 4)
      << "an odd width does need a copy of the gradient";
}

}  // namespace
}  // namespace kerf::test

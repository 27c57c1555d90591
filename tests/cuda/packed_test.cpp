// Packed documents, on cuDNN's ragged attention.

#include "tests/cuda/on_doubles.h"
#include "tests/support/files.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

// A sixth of the tokens end a document.
class PackedDocuments : public OnDoubles {
 protected:
  Words keys{"data.mask_documents=true", "data.eod=3",    "model.head_dim=8",
             "model.layers=2",           "train.steps=1", "data.validation=~"};

  PackedDocuments() {
    keys.push_back("data.train=" + write_tokens(bench.scratch() / "short", random_ids(2000, 6)));
  }

  // After one step, the first moment is a multiple of the gradient.
  double worst_error(const std::string& run, const std::string& exact) const {
    const Tensors got = bench.state(run, State::first_moment);
    double worst = 0;
    for (const auto& [name, wanted] : bench.state(exact, State::first_moment))
      worst = std::max(worst,
                       distance(got.at(name), wanted) / distance(wanted, std::vector<double>(wanted.size())));
    return worst;
  }
};

TEST_F(PackedDocuments, TrainInFloat32AsOnTheCpu) {
  bench.train("cpu", {}, keys);
  bench.train("gpu", {2, 1, 1}, keys + float32);
  EXPECT_TRUE(bench.agree("gpu", "cpu"));
}

TEST_F(PackedDocuments, GoToCudnnOnBothKindsOfCardAndAreNoLessExactThere) {
  keys = keys + Words{"model.window=4", "model.attention_cap=5"};
  bench.train("cpu", {}, keys);
  bench.train("own", {}, keys + bfloat16 + Words{"train.attention=kerf"});
  for (const auto& [major, mesh] : {std::pair{"8", Mesh{2, 1, 1}}, {"9", {1, 2, 2}}}) {
    set_up({"KERF_DOUBLE_GPUS=4", std::string("KERF_DOUBLE_MAJOR=") + major});
    EXPECT_THAT(bench.train(major, mesh,
                            keys + bfloat16 + Words{"parallel.recompute=full", "log.diagnostics_every=1"}),
                testing::AllOf(HasSubstr("cuDNN ragged attention (its backward"),
                               testing::Not(HasSubstr("own attention"))));
    EXPECT_LT(worst_error(major, "cpu"), 2 * worst_error("own", "cpu")) << major;
  }
  bench.train("unmasked", {}, keys + Words{"data.mask_documents=false"});
  EXPECT_GT(worst_error("unmasked", "cpu"), 8 * worst_error("own", "cpu"))
      << "the limit would miss a lost mask";
}

TEST_F(PackedDocuments, MayHaveCudnnsForwardPassAndOurBackwardOne) {
  keys = keys + Words{"model.latent=true", "model.heads=2", "model.head_dim=128", "model.rope.dims=64",
                      "model.layers=1"};
  bench.train("cpu", {}, keys);
  bench.train("own", {}, keys + bfloat16 + Words{"train.attention=kerf"});
  EXPECT_THAT(bench.train("mixed", {}, keys + bfloat16),
              testing::AllOf(HasSubstr("cuDNN ragged attention forward"),
                             HasSubstr("refuses the case's backward pass")));
  EXPECT_LT(worst_error("mixed", "cpu"), 2 * worst_error("own", "cpu"));
}

TEST_F(PackedDocuments, StayWithOurKernelWhereCudnnIsUnsafeOrWouldOutgrowThePlan) {
  keys = keys + bfloat16 + Words{"data.seq_len=256", "train.batch=1",    "model.layers=1",
                                 "model.heads=16",   "model.kv_heads=1", "model.head_dim=32"};
  const auto log_with = [&](const Words& variables) {
    set_up(variables);
    return bench.train(variables.back(), {}, keys);
  };
  EXPECT_THAT(log_with({"KERF_DOUBLE_CUDNN_VERSION=91700"}), HasSubstr("before 9.18.1"));
  EXPECT_THAT(log_with({"KERF_DOUBLE_MAJOR=12"}), HasSubstr("cannot take a merged qkv"));
  // It needs 1.8 MiB. With the stride of qkv it would need 19.
  EXPECT_THAT(log_with({"KERF_DOUBLE_MAJOR=9", "KERF_DOUBLE_BYTES=120000000"}),
              testing::Not(HasSubstr("own attention")));
  EXPECT_THAT(log_with({"KERF_DOUBLE_MAJOR=9", "KERF_DOUBLE_BYTES=75000000"}),
              HasSubstr("would need a workspace of 1.8"));
}

TEST_F(PackedDocuments, TakeTheSmallestGraphThatWillDoAndFewerSlotsWhereMemoryIsShort) {
  keys =
      keys + bfloat16 +
      Words{"data.seq_len=256", "train.batch=5", "parallel.micro_batch=5", "model.layers=1", "model.heads=2"};
  const auto calls = [&](const std::string& name, const Words& variables, const Words& more) {
    set_up(variables + Words{"KERF_DOUBLE_COUNTS=1"});
    bench.train(name + " checked", {}, keys + more);
    const std::string log = bench.train(name, {}, keys + more);
    std::vector<int64_t> by_slots;
    for (const int slots : {4, 8, 16})
      by_slots.push_back(total_in(log, fmt::format("ragged calls with {} slots", slots)));
    return by_slots;
  };
  using testing::ElementsAre, testing::Gt, testing::_;
  EXPECT_THAT(calls("a document a sequence", {}, {"data.eod=50"}), ElementsAre(0, Gt(0), 0));
  EXPECT_THAT(calls("many", {}, {}), ElementsAre(_, _, Gt(20)));
  // The double wants 4 MiB for 16 slots, and the budget is a 64th of the card.
  EXPECT_THAT(calls("short", {"KERF_DOUBLE_BYTES=200000000"}, {}), ElementsAre(_, Gt(40), 0));
  EXPECT_TRUE(are_close(bench.state("short", State::weight), bench.state("many", State::weight), 0));
}

}  // namespace
}  // namespace kerf::test

// Mixtures of experts under mpirun: layouts, balance, and what the log says of them.
#include "tests/support/muon.h"
#include "tests/support/runs.h"
#include "tests/support/working_folder.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

// Five experts, which no degree divides.
Words sparse_model() {
  return {"model.experts=5",       "model.expert_width=13",  "model.shared_expert_width=9",
          "model.ffn_bias=true",   "model.choice_bias=true", "train.balance_rate=0.01",
          "train.balance_loss=0.3"};
}

struct ExpertLayout {
  std::string name;
  Mesh mesh;
  Words keys;

  friend std::ostream& operator<<(std::ostream& out, const ExpertLayout& layout) {
    return out << layout.name;
  }
};

// The replicas have unequal numbers of micro-batches, and in validation some have none.
std::vector<ExpertLayout> expert_layouts() {
  return {
      {"three", {.data = 3, .expert = 3}, {"parallel.overlap=false"}},
      {"an_expert_each", {.data = 5, .expert = 5}, {"parallel.micro_batch=1"}},
      {"two_of_four", {.data = 4, .expert = 2}, {"parallel.shard_optimizer=true", "parallel.recompute=full"}},
      {"hybrid_sharded",
       {.data = 6, .expert = 2},
       {"parallel.weight_shards=3", "parallel.shard_optimizer=true"}},
      {"uneven_contexts", {.context = 3, .expert = 3}, {"parallel.recompute=selective"}},
      {"every_axis",
       {2, 2, 2, 1, 1, 2},
       {"parallel.sequence=true", "parallel.shard_weights=true", "parallel.shard_optimizer=true",
        "parallel.schedule=zero_bubble"}}};
}

class ExpertLayouts : public testing::TestWithParam<ExpertLayout> {
 protected:
  const Workbench bench;

  void expect_one_ranks_run(const Words& model) const {
    bench.train("alone", {}, model);
    bench.train("cut", GetParam().mesh, model + GetParam().keys);
    EXPECT_TRUE(bench.agree("cut", "alone"));
  }
};

TEST_P(ExpertLayouts, TrainAsOneRankDoes) {
  expect_one_ranks_run(sparse_model());
}

TEST_P(ExpertLayouts, TrainAsOneRankDoesWhenOneExpertGetsEveryToken) {
  expect_one_ranks_run(from_family("deepseek_v3-collapsed"));
  for (const nlohmann::json& row : bench.metrics("cut")) {
    EXPECT_EQ(row.at("expert_load"), 6);
    EXPECT_EQ(row.at("unused_experts"), 2 * 5);
  }
}

INSTANTIATE_TEST_SUITE_P(Mpirun, ExpertLayouts, testing::ValuesIn(expert_layouts()),
                         testing::PrintToStringParamName());

TEST(Experts, ResumeOnAnyLayoutAndToTheBitOnTheSame) {
  const Workbench bench;
  const Mesh spread{.data = 4, .expert = 2};
  const Words sharded = sparse_model() + Words{"parallel.shard_optimizer=true"};
  bench.train("straight", spread, sharded);
  for (const char* name : {"same", "moved"}) bench.train(name, spread, sharded + Words{"run.stop_after=1"});
  bench.train("same", spread, sharded);
  bench.expect_same_bits("same", "straight");
  bench.train("moved", {2, 2, 1}, sparse_model() + Words{"run.stop_after=2"});
  bench.train("moved", {.data = 3, .expert = 3}, sparse_model());
  EXPECT_TRUE(bench.agree("moved", "straight"));
}

TEST(Experts, EachTakeMuonsStepAsAMatrixOfTheirOwn) {
  for (const char* key : {"parallel.shard_optimizer=false", "parallel.shard_optimizer=true"}) {
    expect_muon_steps(Workbench(), {.tensor = 2, .data = 4, .expert = 2},
                      sparse_model() + Words{"model.layers=2", "data.validation=~"}, {key});
  }
}

TEST(Experts, StayFrozenUnderLoraOnAnyLayout) {
  const Workbench bench;
  const Words keys = from_family("deepseek_v3-experts") +
                     Words{"model.vocab=~", "model.lora.rank=2", "data.validation=~",
                           "data.train=" + write_tokens(bench.scratch() / "few ids", random_ids(500, 19))};
  bench.train("alone", {}, keys);
  bench.train("cut", {.tensor = 2, .data = 2, .expert = 2}, keys);
  EXPECT_TRUE(bench.agree("cut", "alone"));
  const Tensors after = bench.state("cut", State::weight);
  for (const auto& [name, values] :
       read_tensors(KERF_SOURCE_DIR "/tests/fixtures/families/deepseek_v3-experts"))
    EXPECT_EQ(after.at(name), values) << name;
  expect_one_error(run_kerf(1, bench.arguments("refused", keys + Words{"model.lora.targets=[up]"})), 2,
                   "experts");
}

// So the loads add up to the examples' own tokens, and a sample's gradient does not depend on its padding.
TEST(Experts, GetNoPadding) {
  const Workbench bench;
  std::string lines;
  for (int length = 1; length < 15; ++length)
    lines += fmt::format("{{\"prompt\": \"{}\", \"completion\": \"{}\"}}\n", std::string(length, 'p'),
                         length * 37);
  const Words keys =
      sparse_model() + Words{"data.train=" + bench.scratch().write("examples.jsonl", lines),
                             "data.validation=~", "data.pack=false", "model.vocab=257", "train.steps=2"};
  bench.train("alone", {}, keys);
  bench.train("padded", {.data = 2, .context = 2, .expert = 4}, keys + Words{"data.seq_len=31"});
  for (const State state : kAllStates)
    EXPECT_TRUE(are_close(bench.state("padded", state), bench.state("alone", state), 2e-5));
}

TEST(ChoiceBias, MovesByTheRateAwayFromBusyExpertsAndDoesNotDecay) {
  const Workbench bench;
  bench.train("run", {.pipeline = 2, .data = 2, .expert = 2},
              from_family("deepseek_v3-collapsed") + Words{"train.balance_rate=0.125"});
  const Tensors before = read_tensors(KERF_SOURCE_DIR "/tests/fixtures/families/deepseek_v3-collapsed");
  for (const char* name : {"layers.0.choice.bias", "layers.1.choice.bias"}) {
    std::vector<double> wanted = before.at(name);
    for (size_t expert = 0; expert < wanted.size(); ++expert) wanted[expert] += expert == 4 ? -0.375 : 0.375;
    EXPECT_EQ(bench.state("run", State::weight).at(name), wanted);
  }
}

TEST(CollapsedRouters, AreFlaggedUntilTheyRecover) {
  const Workbench bench;
  const std::string log =
      bench.train("run", {},
                  from_family("deepseek_v3-collapsed") + Words{"train.steps=110", "train.balance_rate=0.02",
                                                               "optimizer.lr=1e-4", "data.validation=~"});
  EXPECT_THAT(log,
              HasSubstr("10 unused in step 1; the busiest's load by layer (and the unused): 6.0(5) 6.0(5)"));
  EXPECT_THAT(log, testing::ContainsRegex(
                       "collapsed in layers 0, 1: .* raise train.balance_rate\n(.|\n)*recovered in layer"));
  EXPECT_TRUE(bench.metrics("run").front().at("collapsed"));
  EXPECT_FALSE(bench.metrics("run").back().contains("collapsed"));
  EXPECT_EQ(bench.metrics("run").back().at("unused_experts"), 0);
}

TEST(Experts, RefuseKeysThatCannotWork) {
  const WorkingFolder folder;
  for (const auto& [keys, words] : std::vector<std::pair<Words, std::string>>{
           {{"model.expert_width=8"}, "no effect without model.experts"},
           {{"train.balance_loss=0.1"}, "no effect without model.experts"},
           {{"parallel.expert=2"}, "needs a model with model.experts"},
           {{"model.experts=4", "parallel.expert=2"}, "it adds no ranks"},
           {{"model.experts=4", "train.balance_rate=0.1"}, "without model.choice_bias=true"},
           {{"model.experts=4", "model.experts_per_token=5"}, "more than model.experts=4"},
           {{"model.experts=4", "model.expert_groups=3"}, "does not divide model.experts=4"},
           {{"model.experts=4", "model.expert_groups=4", "model.groups_per_token=1"},
            "fewer than model.experts_per_token=2"},
           {{"model.experts=4", "model.dense_layers=1"}, "leaves none of the 1 layers"}}) {
    folder.expect_refusal(keys, words);
  }
}

}  // namespace
}  // namespace kerf::test

#include "tests/support/runs.h"

namespace kerf::test {
namespace {

struct LayoutCase {
  std::string name;
  Mesh mesh;
  Words model;  // for this run and for the one on a single rank
  Words own;    // for this run alone

  friend std::ostream& operator<<(std::ostream& out, const LayoutCase& layout) { return out << layout.name; }
};

std::vector<LayoutCase> layouts() {
  const Words fsdp{"parallel.shard_weights=true"};
  const Words tied{"model.tie_embeddings=true"};
  const Words tied_multi_query = tied + Words{"model.kv_heads=1"};
  const Words everything{"parallel.sequence=true", "parallel.recompute=selective",
                         "parallel.shard_optimizer=true"};
  // Enough logits for several chunks, and large enough messages for the ring.
  const Words large{"model.vocab=20011", "data.seq_len=160", "train.batch=5", "parallel.micro_batch=3",
                    "model.layers=1"};
  return {
      {"threads", {}, {}, {"train.threads=3"}},
      {"one_micro_batch", {}, {}, {"parallel.micro_batch=7"}},
      {"tensor2", {2, 1, 1}},
      {"tensor3_splits_groups", {3, 1, 1}},
      {"tensor4_uneven_heads", {4, 1, 1}},
      {"tensor5_tied_multi_query", {5, 1, 1}, tied_multi_query},
      {"pipeline2", {1, 2, 1}},
      {"pipeline3_tied", {1, 3, 1}, tied, {"parallel.micro_batch=1"}},
      {"pipeline4_head_alone_few_micro_batches", {1, 4, 1}, tied, {"parallel.micro_batch=4"}},
      {"data3_uneven", {1, 1, 3}},
      {"data7", {1, 1, 7}},
      {"tensor2_pipeline2_data2", {2, 2, 2}},
      {"tensor3_pipeline2_tied", {3, 2, 1}, tied},
      {"tensor2_pipeline2_data2_tied_multi_query", {2, 2, 2}, tied_multi_query},
      {"tensor2_pipeline2_data2_large", {2, 2, 2}, large + tied},
      {"everything_zero_bubble_tied_multi_query",
       {2, 2, 2},
       tied_multi_query,
       everything + Words{"parallel.schedule=zero_bubble"}},
      {"everything_interleaved_large",
       {2, 2, 2},
       large + tied + Words{"model.layers=3"},
       everything + Words{"parallel.chunks=2"}},
      {"three_ranks_of_three_chunks",
       {1, 3, 1},
       tied + Words{"model.layers=8", "model.init_std=0.1"},
       {"parallel.chunks=3", "parallel.micro_batch=1"}},
      // The last micro-batch is a third of the tokens, so two of the four slices have none.
      {"sequence_with_idle_slices",
       {4, 2, 1},
       {"model.position=learned", "model.ffn_bias=true", "model.dropout=0.1"},
       {"parallel.sequence=true", "parallel.micro_batch=3"}},
      {"sharded_with_copied_heads", {3, 1, 2}, tied, {"parallel.shard_optimizer=true"}},
      {"sharded_over_more_replicas_than_rows",
       {1, 1, 7},
       tied_multi_query,
       {"parallel.shard_optimizer=true"}},
      // One replica has a micro-batch more than the others, and in validation some have none.
      {"fsdp_uneven_tied", {1, 1, 3}, tied, fsdp},
      {"fsdp_over_more_ranks_than_rows", {1, 1, 7}, tied_multi_query, fsdp},
      {"hsdp_with_context_and_tied_stages", {1, 2, 2, 2}, tied, {"parallel.weight_shards=2"}},
      {"fsdp_with_copied_heads_and_chunks",
       {2, 1, 2},
       large + tied_multi_query,
       fsdp + Words{"parallel.tensor_chunks=4"}},
      {"context3_uneven_with_documents",
       {1, 1, 1, 3},
       {"data.mask_documents=true", "data.eod=7", "model.kv_heads=6", "model.dropout=0.1"}},
      {"context_of_single_tokens", {1, 1, 1, 4}, {"data.seq_len=5", "model.position=alibi"}},
      {"context_of_several_tiles",
       {2, 1, 1, 2},
       large + Words{"model.vocab=53", "model.position=t5", "model.window=30", "model.stride=7"},
       {"parallel.sequence=true", "parallel.recompute=full"}},
  };
}

class Layouts : public testing::TestWithParam<LayoutCase> {
 protected:
  const Workbench bench;

  void train_both(const Words& overrides) const {
    bench.train("alone", {}, GetParam().model + overrides);
    bench.train("cut", GetParam().mesh, GetParam().model + GetParam().own + overrides);
  }
};

// After one unclipped step with beta1 = 0, the first moment is the gradient.
TEST_P(Layouts, HaveEveryGradientOfOneRank) {
  train_both({"train.steps=1", "optimizer.beta1=0", "optimizer.clip=0"});
  const Tensors gradients = bench.state("cut", State::first_moment);
  EXPECT_TRUE(are_close(gradients, bench.state("alone", State::first_moment), 1e-5));

  double squares = 0;
  for (const auto& [name, values] : gradients) {
    EXPECT_THAT(values, testing::Contains(testing::Ne(0))) << name;
    for (const double value : values) squares += value * value;
  }
  EXPECT_NEAR(bench.metrics("cut").at(0).at("grad_norm").get<double>() / std::sqrt(squares), 1, 1e-6);
}

// Later steps also show a copy of a weight that was updated differently from the one that is saved.
TEST_P(Layouts, TrainAndEvaluateAsOneRankDoes) {
  train_both({});
  EXPECT_TRUE(bench.agree("cut", "alone"));
  const auto rows = bench.results("cut");
  ASSERT_EQ(rows.size(), 3);
  for (size_t step = 0; step < rows.size(); ++step) EXPECT_EQ(rows[step].contains("val_loss"), step > 0);
}

INSTANTIATE_TEST_SUITE_P(Mpirun, Layouts, testing::ValuesIn(layouts()), testing::PrintToStringParamName());

TEST(LayoutCase, RecomputationAndOverlapChangeNoBit) {
  const Workbench bench;
  const Words layout{"model.dropout=0.1", "model.tie_embeddings=true", "parallel.sequence=true",
                     "parallel.schedule=zero_bubble"};
  const Words sharded{"model.dropout=0.1", "parallel.shard_weights=true"};
  for (const auto& [mesh, keys] : {std::pair{Mesh{2, 2, 1}, layout}, {Mesh{1, 1, 1, 3}, sharded}}) {
    const std::string plain = keys.back();
    bench.train(plain, mesh, keys);
    for (const std::string change :
         {"parallel.recompute=selective", "parallel.recompute=full", "parallel.overlap=false"}) {
      bench.train(plain + change, mesh, keys + Words{change});
      EXPECT_EQ(bench.results(plain + change), bench.results(plain));
      EXPECT_EQ(bench.state(plain + change, State::weight), bench.state(plain, State::weight));
    }
  }
}

// Three replicas, so that the order of additions shows; and buckets of several matrices, large enough for the
// ring.
TEST(LayoutCase, SeveralBucketsGiveTheSameBitsWithAndWithoutOverlap) {
  const Workbench bench;
  const Words model{"model.width=128",    "model.heads=4",  "model.kv_heads=4",
                    "model.head_dim=32",  "model.layers=3", "model.tie_embeddings=true",
                    "model.init_std=0.05"};
  bench.train("alone", {}, model);
  for (const std::string shards : {"false", "true"}) {
    const Words keys = model + Words{"parallel.shard_optimizer=" + shards};
    bench.train(shards, {1, 1, 3}, keys);
    bench.train("late", {1, 1, 3}, keys + Words{"parallel.overlap=false"});
    EXPECT_TRUE(bench.agree(shards, "alone"));
    const auto plan = nlohmann::json::parse(read_file(bench.scratch() / shards + "/plan.json"));
    EXPECT_EQ(plan.value("overlaps_all_gather", false), shards == "true");
    EXPECT_EQ(bench.results("late"), bench.results(shards));
    for (const State state : kAllStates) EXPECT_EQ(bench.state("late", state), bench.state(shards, state));
    fs::remove_all(bench.scratch() / "late");
  }
}

TEST(LayoutCase, ShardedCheckpointsRestoreOnAnyOther) {
  const Workbench bench;
  const Words run{"train.steps=5", "model.tie_embeddings=true"};
  const Words sharded = run + Words{"parallel.shard_optimizer=true"};
  bench.train("alone", {}, run);
  bench.train("moved", {2, 1, 3}, sharded + Words{"run.stop_after=1"});
  bench.train("moved", {1, 2, 2}, sharded + Words{"run.stop_after=2", "parallel.chunks=2"});
  bench.train("moved", {1, 1, 2, 2}, run + Words{"run.stop_after=3", "parallel.shard_weights=true"});
  bench.train("moved", {}, run + Words{"run.stop_after=4"});
  bench.train("moved", {1, 1, 2}, sharded);
  EXPECT_TRUE(bench.agree("moved", "alone"));

  bench.train("straight", {1, 1, 2}, sharded);
  bench.train("resumed", {1, 1, 2}, sharded + Words{"run.stop_after=2"});
  bench.train("resumed", {1, 1, 2}, sharded);
  EXPECT_EQ(bench.state("resumed", State::second_moment), bench.state("straight", State::second_moment));
}

TEST(LayoutCase, EachRankAccountsForItsStep) {
  const Workbench bench;
  EXPECT_THAT(bench.train("cut", {2, 2, 1}),
              testing::ContainsRegex("time    rank 3: [0-9.]+% compute, [0-9.]+% communication"));
  const auto accounts = nlohmann::json::parse(read_file(bench.scratch() / "cut/accounts.json"));
  EXPECT_EQ(accounts.at("steps"), 3);
  ASSERT_EQ(accounts.at("ranks").size(), 4);
  for (const char* key : {"compute", "communication", "bubble", "data"}) {
    double by_rank = 0;
    double by_step = 0;
    for (const auto& rank : accounts.at("ranks")) {
      EXPECT_GT(rank.at(key).get<double>(), 0) << key;
      by_rank += rank.at(key).get<double>() / 4;
    }
    for (const auto& row : bench.metrics("cut")) by_step += row.at("seconds").at(key).get<double>() / 3;
    EXPECT_NEAR(by_rank, by_step, 1e-9);
  }

  bench.train("alone");
  for (const auto& row : bench.metrics("alone")) {
    const auto& seconds = row.at("seconds");
    EXPECT_EQ(seconds.at("communication").get<double>() + seconds.at("bubble").get<double>(), 0);
    EXPECT_LE(seconds.at("compute").get<double>() + seconds.at("data").get<double>(),
              row.at("step_seconds").get<double>());
  }
}

TEST(Validation, IsTheMeanLossOfItsSamples) {
  const Workbench bench;
  const Words frozen{"optimizer.lr=0", "train.steps=1", "data.shuffle=false",
                     "data.train=" + write_tokens(bench.scratch() / "copy", random_ids(8 * 20 + 1, 53))};
  bench.train("all", {}, frozen + Words{"train.batch=8"});
  bench.train("rounds", {1, 2, 2}, frozen + Words{"train.batch=7"});
  bench.train("some", {}, frozen + Words{"train.batch=3", "train.eval_samples=3"});
  const auto first = [&](const char* run, const char* key) {
    return bench.metrics(run).at(0).at(key).get<double>();
  };
  EXPECT_NEAR(first("rounds", "val_loss"), first("all", "loss"), 1e-6);
  EXPECT_NEAR(first("some", "val_loss"), first("some", "loss"), 1e-6);
}

// Each letter of this text follows from the one before, and all are equally common. A model whose initial
// weights do not suit its switches stays near ln 23 = 3.1 for much longer.
TEST(Presets, AllLearnFromTheirInitialWeights) {
  const Workbench bench;
  std::vector<int64_t> ids(4000);
  for (int64_t i = 0; i < std::ssize(ids); ++i) ids[i] = i * 7 % 23;
  const std::string config =
      bench.scratch().write("presets.yaml", fmt::format(R"(
model: {{layers: 2, width: 64, vocab: 53}}
data: {{train: "{}", seq_len: 16}}
train: {{steps: 40, batch: 2, device: cpu, threads: 1}}
optimizer: {{lr: 0.003, warmup_steps: 5}}
)",
                                                        write_tokens(bench.scratch() / "cycle", ids)));
  for (int index = 0; index < proto::Preset_descriptor()->value_count(); ++index) {
    const std::string preset = proto::word_for(proto::Preset_descriptor()->value(index));
    const Outcome outcome =
        run_kerf(1, Words{"train", config, "model.preset=" + preset, "run.dir=" + bench.scratch() / preset,
                          "parallel.micro_batch=2"} +
                        layout_keys({}));
    EXPECT_THAT(outcome.out, testing::HasSubstr("design  " + preset + ": ")) << outcome.err;
    EXPECT_LT(bench.metrics(preset).back().at("loss").get<double>(), 2) << preset;
  }
}

TEST(Coordinator, SizesAModelChoosesALayoutAndSaysSo) {
  const Workbench bench;
  std::string text;
  for (int i = 0; i < 300; ++i) text += "to be or not to be\n";
  const std::string config = bench.scratch().write(
      "least.yaml", fmt::format(R"(
model: {{params: 108k, aspect_ratio: 16}}
data: {{train: "{}", seq_len: 32}}
train: {{steps: 30, batch: 4, device: cpu}}
optimizer: {{lr: 0.01, warmup_steps: 5}}
run: {{dir: "{}"}}
)",
                                bench.scratch().write("text", text), bench.scratch() / "run"));
  const Outcome outcome = run_kerf(4, {"train", config, "parallel.tensor=2", "parallel.data=1"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.err, "");
  const auto plan = nlohmann::json::parse(read_file(bench.scratch() / "run/plan.json"));
  // The cut follows the measured rates.
  const int last_layer = plan.at("stages").at(0).at("units").get<int>() - 2;
  std::string layers = last_layer == 0 ? "layer 0" : fmt::format("layers 0-{}", last_layer);
  if (plan.at("chunks") > 1) layers = "layers 0, 2";
  const std::string row = fmt::format("  1 +[^ ]+ +embedding, {} +2 +2 +64-127 +129-256", layers);
  for (const char* line :
       {"4 ranks = tensor 2 x pipeline 2 x data 1", row.c_str(), "has no checkpoint, so starting at step 1",
        "step 30/30  loss  0\\.[0-9]+  lr 1.00e-03  grad norm +[0-9.]+ +[0-9.kM]+ tokens/s +[0-9]+% MFU "
        "+[0-9.]+ MiB +0s left"}) {
    EXPECT_THAT(outcome.out, testing::ContainsRegex(line));
    EXPECT_THAT(read_file(bench.scratch() / "run/coordinator.log"), testing::ContainsRegex(line));
  }
  for (const char* key : {"parameters", "layers", "width", "tensor", "pipeline", "data", "micro_batch",
                          "step_seconds", "peak_bytes"}) {
    EXPECT_GT(plan.at(key).get<double>(), 0) << key;
  }
  // A shard a rank, the manifest and the index.
  EXPECT_EQ(std::distance(fs::directory_iterator(bench.scratch() / "run/checkpoints/step-00000030"), {}), 6);

  // The filled-in config is the same run.
  ASSERT_EQ(
      run_kerf(4, {"train", bench.scratch() / "run/config.yaml", "run.dir=" + bench.scratch() / "again"})
          .status,
      0);
  EXPECT_EQ(bench.results("again"), bench.results("run"));
}

}  // namespace
}  // namespace kerf::test

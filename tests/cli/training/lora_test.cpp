#include <cmath>
#include <fstream>

#include "checkpoint/run_folder.h"
#include "checkpoint/safetensors.h"
#include "tests/support/runs.h"
#include "tests/support/working_folder.h"
#include "worker/kernels/cpu/cpu_device.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

Tensors tensors_in(const fs::path& path) {
  const SafetensorsReader file(path);
  Tensors tensors;
  for (const auto& [name, entry] : file.entries()) {
    const Slice whole{{0, entry.shape.front()}, {0, entry.shape.back()}};
    std::vector<float> values(whole.size());
    file.read(name, whole, values);
    tensors[name].assign(values.begin(), values.end());
  }
  return tensors;
}

class Lora : public testing::Test {
 protected:
  const Workbench bench;

  // Trains a base under those keys, and returns those of an adapter for it.
  Words on_base(const Words& model = {}) const {
    bench.train("base", {}, model + Words{"train.steps=1"});
    return model + Words{"model.from=" + path("base"), "model.lora.rank=5", "model.lora.alpha=7"};
  }
  std::string path(const std::string& name) const { return bench.scratch() / name; }
  double loss_of(const std::string& model, const Words& keys = {}) const {
    const Outcome outcome = run_kerf(1, Words{"eval", path(model), "--data", path("validation.bin"),
                                              "--seq-len", "20", "--json", "train.device=cpu"} +
                                            keys);
    return nlohmann::json::parse(outcome.out).at("loss");
  }
  std::string generated(const char* model) const {
    return run_kerf(1, {"generate", path(model), "--ids", "1,2", "--max-tokens", "18", "train.device=cpu"})
        .out;
  }
  void expect_refusal(const std::string& name, const Words& keys, const std::string& words) const {
    expect_one_error(run_kerf(1, bench.arguments(name, layout_keys({}) + keys)), 2, words);
  }
};

TEST_F(Lora, TrainsAlikeOnAnyLayoutWithDropout) {
  const Words keys =
      on_base({"model.tie_embeddings=true"}) + Words{"model.lora.dropout=0.2", "log.diagnostics_every=2"};
  EXPECT_THAT(bench.train("alone", {}, keys), HasSubstr("adapter LoRA of rank 5 and alpha 7 on q, k, v,"));
  const std::vector<std::pair<Mesh, Words>> layouts{
      {{4, 1, 1}, {"parallel.sequence=true", "parallel.tensor_chunks=2", "parallel.recompute=selective"}},
      {{2, 2, 2}, {"parallel.shard_optimizer=true", "parallel.recompute=full"}},
      {{1, 4, 1}, {"parallel.schedule=zero_bubble"}},  // whose last rank trains nothing
      {{2, 1, 2, 2}, {"parallel.shard_optimizer=true", "parallel.shard_weights=true"}}};
  for (const auto& [mesh, layout] : layouts) {
    const std::string name = fmt::format("cut{}{}", mesh.tensor, mesh.pipeline);
    bench.train(name, mesh, keys + layout);
    EXPECT_TRUE(bench.agree(name, "alone")) << name;
  }
  bench.train("undropped", {}, keys + Words{"model.lora.dropout=0"});
  EXPECT_FALSE(bench.agree("undropped", "alone"));
}

TEST_F(Lora, IsTheMergedModelToEvalAndGenerateAndALaterRun) {
  const Words keys = on_base({"model.preset=deepseek", "model.kv_heads=6", "model.q_rank=9",
                              "model.kv_rank=8", "model.rope.dims=4"}) +
                     Words{"optimizer.kind=muon", "train.eval_every=3"};
  bench.train("alone", {}, keys);
  bench.train("cut", {2, 1, 2}, keys);
  EXPECT_TRUE(are_close(bench.state("cut", State::weight), bench.state("alone", State::weight), 1e-3));
  ASSERT_EQ(run_kerf(1, {"export", path("alone"), "--out", path("merged")}).status, 0);
  const double loss = bench.metrics("alone").back().at("val_loss");
  EXPECT_NEAR(loss_of("alone"), loss, 1e-5);
  EXPECT_NEAR(loss_of("merged"), loss, 1e-5);
  EXPECT_GT(std::abs(loss_of("base") - loss), 1e-3);
  EXPECT_EQ(generated("alone"), generated("merged"));
  EXPECT_NE(generated("alone"), generated("base"));

  bench.train("later", {}, {"model.from=" + path("alone"), "model.kv_heads=6", "optimizer.lr=0"});
  EXPECT_EQ(bench.state("later", State::weight), read_tensors(path("merged")));
}

TEST_F(Lora, GeneratesWithItsAdapterApartAndNamesTheCheckpointOfItsBase) {
  bench.train("run", {}, on_base());
  ASSERT_EQ(run_kerf(1, {"export", path("run"), "--out", path("merged")}).status, 0);
  EXPECT_EQ(generated("run"), generated("merged"));
  EXPECT_NE(generated("run"), generated("base"));
  EXPECT_THAT(run_kerf(1, {"export", path("run"), "--out", path("adapter"), "--adapter"}).out,
              HasSubstr("base/checkpoints/step-00000001, which PEFT needs exported too"));
}

TEST_F(Lora, StartsAsTheBaseAndNeverChangesIt) {
  const Words keys = on_base() + Words{"model.lora.targets=v,down"};
  bench.train("still", {}, keys + Words{"optimizer.lr=0"});
  EXPECT_NEAR(loss_of("still"), loss_of("base"), 1e-6);
  const std::vector<double> a = bench.state("still", State::weight).at("layers.1.down.lora_a");
  const auto [least, most] = std::ranges::minmax(a);
  EXPECT_THAT((std::array{-least, most}), testing::Each(testing::AllOf(testing::Gt(0.9 / std::sqrt(37)),
                                                                       testing::Le(1 / std::sqrt(37)))));

  bench.train("moved", {}, keys + Words{cpu_has_bfloat16() ? "train.dtype=bfloat16" : "train.dtype=float32"});
  Tensors weights = bench.state("moved", State::weight);
  EXPECT_EQ(
      std::erase_if(weights, [](const auto& entry) { return entry.first.find("lora") != std::string::npos; }),
      12);
  EXPECT_EQ(weights, bench.state("base", State::weight));
}

TEST_F(Lora, StoresItsBaseOnceAndOutlivesIt) {
  const Words keys = on_base() + Words{"checkpoint.every=1", "checkpoint.keep=2"};
  bench.train("straight", {}, keys);
  bench.train("stopped", {}, keys + Words{"run.stop_after=1"});
  fs::remove_all(path("base"));
  bench.train("branch", {2, 1, 1}, keys + Words{"run.branch_from=" + path("stopped")});
  bench.train("stopped", {}, keys);
  bench.expect_same_bits("stopped", "straight");
  const RunFolder run(path("stopped"));
  EXPECT_FALSE(fs::exists(run.checkpoint(1)));
  EXPECT_TRUE(fs::equivalent(run.checkpoint(2) / "base.h5", run.checkpoint(3) / "base.h5"));

  fs::copy(run.checkpoint(3), path("copy"));
  fs::remove_all(run.root());
  EXPECT_EQ(read_tensors(path("copy")), bench.state("straight", State::weight));
  EXPECT_TRUE(are_close(bench.state("branch", State::weight), bench.state("straight", State::weight), 2e-5));
  EXPECT_EQ(run_kerf(1, {"inspect", path("copy"), "--verify"}).status, 0);
}

TEST_F(Lora, KeepsItsCheckpointsWhenTheirBaseIsDamagedUntilThatIsMadeAnew) {
  const Words keys = on_base() + Words{"checkpoint.every=1"};
  bench.train("straight", {}, keys);
  bench.train("run", {}, keys + Words{"run.stop_after=2"});
  const fs::path base = RunFolder(path("run")).checkpoint(2) / "base.h5";
  std::fstream(base, std::ios::in | std::ios::out).seekp(600) << "damage";
  expect_refusal("run", keys, "share that file, so none was set aside");
  expect_one_error(run_kerf(1, {"export", path("run"), "--out", path("out")}), 2, "base.h5 is damaged");
  EXPECT_THAT(run_kerf(1, {"inspect", path("run"), "--verify"}).err, HasSubstr("base.h5 is damaged"));
  for (const int step : {1, 2}) fs::remove(RunFolder(path("run")).checkpoint(step) / "base.h5");
  expect_refusal("run", keys, "so none was set aside");
  fs::copy_file(RunFolder(path("straight")).checkpoint(3) / "base.h5", base,
                fs::copy_options::overwrite_existing);
  bench.train("run", {}, keys);
  bench.expect_same_bits("run", "straight");
}

TEST_F(Lora, FallsBackPastADamagedCopyOfItsBase) {
  const Words keys = on_base() + Words{"checkpoint.every=1"};
  bench.train("run", {}, keys + Words{"run.stop_after=2"});
  fs::copy(path("run"), path("copy"), fs::copy_options::recursive);
  fs::resize_file(RunFolder(path("copy")).checkpoint(2) / "base.h5", 1000);
  EXPECT_THAT(bench.train("copy", {}, keys), HasSubstr("resuming after step 1"));
  bench.train("run", {}, keys);
  bench.expect_same_bits("copy", "run");
}

TEST_F(Lora, RefusesWhatWouldBeSilentlyWrong) {
  const Words keys = on_base();
  expect_refusal("new", {"model.lora.rank=4"}, "needs model.from");
  expect_refusal("new", keys + Words{"model.vocab=60"}, "freezes the embedding");
  expect_refusal("new", keys + Words{"model.lora.targets=kv_down"}, "this model has only q, k, v,");
  expect_one_error(run_kerf(1, {"export", path("base"), "--out", path("out"), "--adapter"}), 2,
                   "has no adapter");
  bench.train("run", {}, keys + Words{"run.stop_after=1", "model.rope.base=500"});
  expect_one_error(run_kerf(1, {"export", path("run"), "--out", path("out"), "--adapter"}), 2,
                   "model.rope.base=500");
  expect_refusal("run", keys + Words{"model.lora.rank=4"}, "model.lora.rank=4, but the checkpoint");
  expect_refusal("run", keys + Words{"model.lora=~"}, "model.lora.rank=unset, but the checkpoint");
}

TEST(LoraPlans, CountNoGradientMomentOrMasterCopyOfWhatIsFrozen) {
  const auto first_rank = [](const Words& keys) {
    const std::string config = KERF_SOURCE_DIR "/deploy/examples/8b-one-node.yaml";
    const Outcome planned = run_kerf(1, Words{"plan", config, "--ranks", "8", "--cluster", "dgx-h100",
                                              "--json", "model.lora.rank=8", "parallel.micro_batch=1"} +
                                            layout_keys({1, 1, 8}) + keys);
    const auto plan = nlohmann::json::parse(planned.out);
    EXPECT_LT(plan.at("checkpoint_bytes").get<double>(), 0.05 * plan.at("parameters").get<double>());
    return plan.at("pipeline_ranks")[0].at("state_bytes").get<double>() / plan.at("parameters").get<double>();
  };
  EXPECT_NEAR(first_rank({"parallel.shard_weights=false"}), 2, 0.06);
  EXPECT_NEAR(first_rank({"parallel.shard_weights=true", "parallel.weight_shards=8"}), 2.0 / 8, 0.01);
}

class PeftFolders : public testing::Test {
 protected:
  const WorkingFolder folder;
  const std::string fixtures = KERF_SOURCE_DIR "/tests/fixtures/";

  Words starting_from(const std::string& family, const std::string& adapter) const {
    return {"model.from=" + fixtures + "families/" + family,
            "model.lora.from=" + adapter,
            "run.dir=" + family,
            "data.train=" + write_tokens(folder / "ids", random_ids(40, 16)),
            "optimizer.lr=0",
            "data.seq_len=8",
            "train.steps=1"};
  }
};

TEST_F(PeftFolders, LoadAndMergeAndExportAsPeftDoes) {
  for (const std::string family : {"gpt2", "gpt_neox", "deepseek_v3", "phi3"}) {
    SCOPED_TRACE(family);
    const std::string adapter = fixtures + "adapters/" + family;
    EXPECT_THAT(folder.train(starting_from(family, adapter)), HasSubstr("which was made for " + family));
    folder.run({"export", family, "--out", family + "-merged"});
    EXPECT_TRUE(
        are_close(read_tensors(folder / family + "-merged"), read_tensors(adapter + "/merged"), 1e-6));
    folder.run({"export", family, "--out", family + "-adapter", "--adapter"});
    EXPECT_EQ(tensors_in(folder / family + "-adapter/adapter_model.safetensors"),
              tensors_in(adapter + "/adapter_model.safetensors"));
  }
  EXPECT_THAT(folder.json("gpt2-adapter/adapter_config.json").at("target_modules"),
              testing::ElementsAre("c_attn", "mlp.c_proj"));
  EXPECT_NEAR(folder.json("gpt_neox-adapter/adapter_config.json").at("lora_alpha"), 5 * std::sqrt(3), 1e-12);
}

TEST_F(PeftFolders, ThatKerfWouldComputeOtherwiseAreRefused) {
  const std::string adapter = fixtures + "adapters/gpt2";
  fs::copy(adapter, folder / "changed");
  for (const char* patch :
       {R"({"use_dora": true})", R"({"rank_pattern": {"c_attn": 2}})", R"({"modules_to_save": ["lm_head"]})",
        R"({"init_lora_weights": "pissa"})", R"({"bias": "all"})", R"({"use_next_years": 1})"}) {
    nlohmann::json config = nlohmann::json::parse(read_file(adapter + "/adapter_config.json"));
    config.merge_patch(nlohmann::json::parse(patch));
    folder.write("changed/adapter_config.json", config.dump());
    folder.expect_refusal(starting_from("gpt2", "changed"),
                          "it has " + nlohmann::json::parse(patch).begin().key());
  }
  folder.expect_refusal(starting_from("gpt_neox", adapter), "is it for another base");
  folder.expect_refusal(starting_from("gpt2", adapter) + Words{"model.lora.alpha=9"},
                        "has 5; leave the key out");
  folder.expect_refusal({"model.from=" + adapter}, "holds an adapter, and no model");
}

}  // namespace
}  // namespace kerf::test

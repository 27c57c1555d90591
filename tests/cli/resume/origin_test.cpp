// Runs that start from another model.
#include <cmath>

#include "checkpoint/stored_model.h"
#include "tests/support/runs.h"
#include "tests/support/working_folder.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

class RunOrigin : public testing::Test {
 protected:
  const WorkingFolder cwd;
};

TEST_F(RunOrigin, AnotherBaseIsRefusedAndAMovedOrRemovedOneIsNot) {
  cwd.make_base("base");
  cwd.make_base("other", {"train.seed=1"});
  cwd.train({"model.from=base", "run.stop_after=1"});
  cwd.expect_refusal({"model.from=other"}, "model.from=other, but runs/run began from base");
  cwd.expect_refusal({}, "model.from is not set, but runs/run began from base");
  cwd.expect_refusal({"model.from=bsae"}, "bsae is not a folder");

  fs::rename(cwd / "base", cwd / "moved");
  EXPECT_THAT(cwd.train({"model.from=./base/", "run.stop_after=2"}), HasSubstr("resuming after step 1"));
  EXPECT_THAT(cwd.train({"model.from=moved", "run.stop_after=3"}), HasSubstr("resuming after step 2"));
  fs::remove_all(cwd / "moved");
  fs::rename(cwd / "other", cwd / "moved");
  cwd.expect_refusal({"model.from=moved"}, "began from other weights, which were there then");
}

TEST_F(RunOrigin, AStartThatAResumeWouldIgnoreIsRefused) {
  cwd.make_base("base");
  cwd.train({"run.stop_after=1"});
  cwd.train({"run.stop_after=1", "run.dir=runs/other"});
  cwd.expect_refusal({"model.from=base"}, "began with new weights");
  cwd.expect_refusal({"model.init_std=0.1"}, "began with 0.02");
  cwd.expect_refusal({"run.branch_from=runs/other"}, "began as no branch");
  for (const std::string own : {"runs/run", "runs/../runs/run/", "runs/run/checkpoints/step-00000001"})
    cwd.expect_refusal({"model.from=" + own}, "belongs to run.dir");
  cwd.expect_refusal({"model.from=base", "run.dir=base"}, "belongs to run.dir");
}

TEST_F(RunOrigin, ASourceRunThatHasGoneOnIsStillTheSame) {
  const Words source{"run.dir=runs/source", "checkpoint.keep=1"};
  cwd.train(source + Words{"run.stop_after=2"});
  cwd.train({"run.dir=runs/other", "run.stop_after=2", "train.seed=1"});
  const std::vector<Words> starts{{"model.from=runs/source"},
                                  {"run.branch_from=runs/source", "run.dir=runs/branch"}};
  for (const Words& keys : starts) cwd.train(keys + Words{"run.stop_after=3"});
  cwd.train(source + Words{"run.stop_after=9"});
  for (const Words& keys : starts) EXPECT_THAT(cwd.train(keys), HasSubstr("resuming after step 3"));
  cwd.expect_refusal({"model.from=runs/other"}, "began from runs/source");
  cwd.expect_refusal({"run.branch_from=runs/other", "run.dir=runs/branch"}, "began from runs/source");
}

TEST_F(RunOrigin, ASourceRunThatWasTrainedAgainOnOtherDataIsAnother) {
  cwd.train({"run.dir=runs/source"});
  cwd.train({"model.from=runs/source", "run.stop_after=1"});
  fs::remove_all(cwd / "runs/source");
  cwd.write("book.jsonl", R"({"text": "another book, which has a long enough line"})");
  cwd.train({"run.dir=runs/source"});
  cwd.expect_refusal({"model.from=runs/source"}, "began from other weights");
}

TEST_F(RunOrigin, ALiveRunCanBeStartedFromWhileItPrunes) {
  const Words endless{"train.steps=1000000"};
  Process live(cwd.command(WorkingFolder::training(
      endless + Words{"run.dir=runs/live", "checkpoint.every=1", "checkpoint.keep=1"})));
  await_output(live, "saved");
  for (int turn = 0; turn < 5; ++turn) {
    const std::string name = fmt::format("runs/{}", turn);
    cwd.train({"model.from=runs/live", "run.dir=" + name, "train.steps=1"});
    cwd.run({"export", "runs/live", "--out", name + "-export"});
    cwd.run({"eval", "runs/live", "--data", "book.jsonl", "--seq-len", "16"});
    cwd.run({"generate", "runs/live", "--prompt", "The", "--max-tokens", "1"});
    cwd.write(name + "-branch/STOP", "");
    const Outcome branch = cwd.kerf(
        WorkingFolder::training(endless + Words{"run.branch_from=runs/live", "run.dir=" + name + "-branch"}));
    EXPECT_EQ(branch.status, 75) << branch.err;
  }
}

TEST_F(RunOrigin, ALoadedModelTakesOtherAngles) {
  cwd.make_base("base");
  cwd.train({"model.from=base", "model.rope.scaling=yarn", "model.rope.factor=4", "model.max_positions=64"});
  cwd.run({"export", "runs/run", "--out", "yarn"});
  const nlohmann::json yarn = cwd.json("yarn/config.json").at("rope_parameters");
  EXPECT_EQ(yarn.at("rope_type"), "yarn");
  EXPECT_EQ(yarn.at("original_max_position_embeddings"), 16);

  const auto rope_after = [&](const Words& keys) {
    fs::remove_all(cwd / "runs");
    cwd.train(Words{"model.from=yarn", "run.stop_after=1"} + keys);
    cwd.train(Words{"model.from=yarn", "run.stop_after=2"} + keys);
    return open_model(cwd / "runs/run")->model().rope();
  };
  EXPECT_DOUBLE_EQ(rope_after({"model.rope.factor=8"}).amplitude(), 1 + 0.1 * std::log(8));
  const proto::RopeConfig plain = rope_after({"model.rope.scaling=none", "model.rope.base=5e5"});
  EXPECT_EQ(plain.base(), 5e5);
  EXPECT_FALSE(plain.has_factor());
  cwd.expect_refusal({"model.from=yarn", "model.rope.base=1e6"}, "a new model needs a new run.dir");
  cwd.expect_refusal({"model.from=yarn", "model.rope.pairs=adjacent", "run.dir=runs/new"},
                     "leave the key out");
}

TEST_F(RunOrigin, OtherAnglesGoToTheLayersThatSeeTheWholeContext) {
  cwd.make_base("base", {"model.preset=gemma3", "model.layers=6"});
  cwd.train({"model.from=base", "train.steps=1", "model.rope.scaling=linear", "model.rope.factor=8"});
  const ModelSpec model = open_model(cwd / "runs/run")->model();
  EXPECT_EQ(layer_of(model, 0).rope().scaling(), proto::ROPE_SCALING_NONE);
  EXPECT_EQ(layer_of(model, 5).rope().factor(), 8);
  EXPECT_EQ(layer_of(model, 5).rope().base(), 1e6);
  cwd.train({"model.from=base", "train.steps=1", "model.rope.base=1e4", "run.dir=runs/local"});
  EXPECT_EQ(layer_of(open_model(cwd / "runs/local")->model(), 5).rope().base(), 1e4);
}

TEST_F(RunOrigin, NewTokensStartAtTheMeanOfTheOldOnAnyLayout) {
  cwd.write_tokenizer("own", true, {{"chat_template", "mine"}});
  cwd.make_base("base", {"data.tokenizer=own", "model.layers=2"});
  cwd.write_tokenizer("wider", true, {{"additional_special_tokens", {"<a>", "<b>", "<c>"}}});
  const Words keys{"model.from=base", "data.tokenizer=wider", "optimizer.lr=0", "run.stop_after=1"};
  ASSERT_EQ(Process(cwd.command(WorkingFolder::training(keys + layout_keys({2, 2, 1})), 4)).wait().status, 0);
  cwd.train(keys + Words{"run.stop_after=2"});
  cwd.run({"export", "runs/run", "--out", "grown"});
  EXPECT_EQ(cwd.json("grown/tokenizer_config.json").at("chat_template"), "mine");

  const Tensors before = read_tensors(cwd / "base");
  const Tensors after = read_tensors(cwd / "grown");
  for (const char* name : {"embedding.weight", "head.weight"}) {
    std::vector<double> wanted = before.at(name);
    for (int i = 0; i < 3 * 32; ++i) {
      double sum = 0;
      for (int row = 0; row < 258; ++row) sum += wanted[row * 32 + i % 32];
      wanted.push_back(static_cast<float>(sum / 258));
    }
    EXPECT_EQ(after.at(name), wanted) << name;
  }
}

TEST_F(RunOrigin, ItsOwnTokensGetRowsOnlyIfTheDataHasThem) {
  cwd.write_tokenizer("own", false);
  cwd.make_base("base", {"data.tokenizer=own"});
  cwd.write_tokenizer("base", false, {{"additional_special_tokens", {"<tool>"}}});
  EXPECT_THAT(cwd.train({"model.from=base", "run.dir=runs/plain"}), HasSubstr("vocabulary 258"));
  cwd.write("book.jsonl", R"({"text": "a call of the <tool> in a long enough line"})");
  EXPECT_THAT(cwd.train({"model.from=base"}), HasSubstr("the vocabulary grows from 258 to 259"));
}

TEST_F(RunOrigin, ABosThatOnlyTheModelsSettingsGiveIsNamedInTheExport) {
  cwd.write("own/tokenizer.json", byte_level_json(false).dump());
  cwd.write("own/generation_config.json", R"({"bos_token_id": 256})");
  cwd.make_base("base", {"data.tokenizer=own", "data.eod=257"});
  EXPECT_EQ(cwd.json("base/config.json").at("bos_token_id"), 256);
  EXPECT_EQ(cwd.json("base/tokenizer_config.json").at("bos_token"), "<s>");
  EXPECT_EQ(cwd.json("base/tokenizer_config.json").at("add_bos_token"), false);
}

TEST_F(RunOrigin, NewEndAndPaddingTokensGetRowsAndReachTheExport) {
  cwd.write_tokenizer("own", false, {{"pad_token", "</s>"}});
  cwd.make_base("base", {"data.tokenizer=own"});
  cwd.write_tokenizer("padded", false, {{"pad_token", "<pad>"}});
  cwd.train({"model.from=base", "data.tokenizer=padded", "data.eod=10"});
  cwd.run({"export", "runs/run", "--out", "grown"});
  EXPECT_EQ(cwd.json("grown/config.json").at("pad_token_id"), 258);
  EXPECT_EQ(cwd.json("grown/generation_config.json").at("pad_token_id"), 258);
  EXPECT_EQ(cwd.json("grown/tokenizer_config.json").at("eos_token"), "</s>");

  cwd.write_tokenizer("other", false, {{"additional_special_tokens", {"<a>", "<b>"}}});
  EXPECT_THAT(cwd.train({"model.from=grown", "data.tokenizer=other", "run.dir=runs/other"}),
              HasSubstr("the vocabulary grows from 259 to 260"));
  cwd.write_tokenizer("base", false, {{"eos_token", "<end>"}});
  EXPECT_THAT(cwd.train({"model.from=base", "run.dir=runs/end"}), HasSubstr("grows from 258 to 259"));
}

}  // namespace
}  // namespace kerf::test

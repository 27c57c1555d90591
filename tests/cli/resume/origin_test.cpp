// Runs that start from another model.
#include <cmath>

#include "checkpoint/stored_model.h"
#include "tests/support/desk.h"
#include "tests/support/runs.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

class RunOrigin : public testing::Test {
 protected:
  const Desk desk;
};

TEST_F(RunOrigin, AnotherBaseIsRefusedAndAMovedOrRemovedOneIsNot) {
  desk.make_base("base");
  desk.make_base("other", {"train.seed=1"});
  desk.train({"model.from=base", "run.stop_after=1"});
  desk.expect_refusal({"model.from=other"}, "model.from=other, but runs/run began from base");
  desk.expect_refusal({}, "model.from is not set, but runs/run began from base");
  desk.expect_refusal({"model.from=bsae"}, "bsae is not a folder");

  fs::rename(desk / "base", desk / "moved");
  EXPECT_THAT(desk.train({"model.from=./base/", "run.stop_after=2"}), HasSubstr("resuming after step 1"));
  EXPECT_THAT(desk.train({"model.from=moved", "run.stop_after=3"}), HasSubstr("resuming after step 2"));
  fs::remove_all(desk / "moved");
  fs::rename(desk / "other", desk / "moved");
  desk.expect_refusal({"model.from=moved"}, "began from other weights, which were there then");
}

TEST_F(RunOrigin, AStartThatAResumeWouldIgnoreIsRefused) {
  desk.make_base("base");
  desk.train({"run.stop_after=1"});
  desk.train({"run.stop_after=1", "run.dir=runs/other"});
  desk.expect_refusal({"model.from=base"}, "began with new weights");
  desk.expect_refusal({"model.init_std=0.1"}, "began with 0.02");
  desk.expect_refusal({"run.branch_from=runs/other"}, "began as no branch");
  for (const std::string own : {"runs/run", "runs/../runs/run/", "runs/run/checkpoints/step-00000001"})
    desk.expect_refusal({"model.from=" + own}, "belongs to run.dir");
  desk.expect_refusal({"model.from=base", "run.dir=base"}, "belongs to run.dir");
}

TEST_F(RunOrigin, ASourceRunThatHasGoneOnIsStillTheSame) {
  const Words source{"run.dir=runs/source", "checkpoint.keep=1"};
  desk.train(source + Words{"run.stop_after=2"});
  desk.train({"run.dir=runs/other", "run.stop_after=2", "train.seed=1"});
  const std::vector<Words> starts{{"model.from=runs/source"},
                                  {"run.branch_from=runs/source", "run.dir=runs/branch"}};
  for (const Words& keys : starts) desk.train(keys + Words{"run.stop_after=3"});
  desk.train(source + Words{"run.stop_after=9"});
  for (const Words& keys : starts) EXPECT_THAT(desk.train(keys), HasSubstr("resuming after step 3"));
  desk.expect_refusal({"model.from=runs/other"}, "began from runs/source");
  desk.expect_refusal({"run.branch_from=runs/other", "run.dir=runs/branch"}, "began from runs/source");
}

TEST_F(RunOrigin, ASourceRunThatWasTrainedAgainOnOtherDataIsAnother) {
  desk.train({"run.dir=runs/source"});
  desk.train({"model.from=runs/source", "run.stop_after=1"});
  fs::remove_all(desk / "runs/source");
  desk.write("book.jsonl", R"({"text": "another book, which has a long enough line"})");
  desk.train({"run.dir=runs/source"});
  desk.expect_refusal({"model.from=runs/source"}, "began from other weights");
}

TEST_F(RunOrigin, ALiveRunCanBeStartedFromWhileItPrunes) {
  const Words endless{"train.steps=1000000"};
  Process live(desk.command(
      Desk::training(endless + Words{"run.dir=runs/live", "checkpoint.every=1", "checkpoint.keep=1"})));
  await_output(live, "saved");
  for (int turn = 0; turn < 5; ++turn) {
    const std::string name = fmt::format("runs/{}", turn);
    desk.train({"model.from=runs/live", "run.dir=" + name, "train.steps=1"});
    desk.run({"export", "runs/live", "--out", name + "-export"});
    desk.run({"eval", "runs/live", "--data", "book.jsonl", "--seq-len", "16"});
    desk.run({"generate", "runs/live", "--prompt", "The", "--max-tokens", "1"});
    desk.write(name + "-branch/STOP", "");
    const Outcome branch = desk.kerf(
        Desk::training(endless + Words{"run.branch_from=runs/live", "run.dir=" + name + "-branch"}));
    EXPECT_EQ(branch.status, 75) << branch.err;
  }
}

TEST_F(RunOrigin, ALoadedModelTakesOtherAngles) {
  desk.make_base("base");
  desk.train({"model.from=base", "model.rope.scaling=yarn", "model.rope.factor=4", "model.max_positions=64"});
  desk.run({"export", "runs/run", "--out", "yarn"});
  const nlohmann::json yarn = desk.json("yarn/config.json").at("rope_parameters");
  EXPECT_EQ(yarn.at("rope_type"), "yarn");
  EXPECT_EQ(yarn.at("original_max_position_embeddings"), 16);

  const auto rope_after = [&](const Words& keys) {
    fs::remove_all(desk / "runs");
    desk.train(Words{"model.from=yarn", "run.stop_after=1"} + keys);
    desk.train(Words{"model.from=yarn", "run.stop_after=2"} + keys);
    return open_model(desk / "runs/run")->model().rope();
  };
  EXPECT_DOUBLE_EQ(rope_after({"model.rope.factor=8"}).amplitude(), 1 + 0.1 * std::log(8));
  const proto::RopeConfig plain = rope_after({"model.rope.scaling=none", "model.rope.base=5e5"});
  EXPECT_EQ(plain.base(), 5e5);
  EXPECT_FALSE(plain.has_factor());
  desk.expect_refusal({"model.from=yarn", "model.rope.base=1e6"}, "a new model needs a new run.dir");
  desk.expect_refusal({"model.from=yarn", "model.rope.pairs=adjacent", "run.dir=runs/new"},
                      "leave the key out");
}

TEST_F(RunOrigin, OtherAnglesGoToTheLayersThatSeeTheWholeContext) {
  desk.make_base("base", {"model.preset=gemma3", "model.layers=6"});
  desk.train({"model.from=base", "train.steps=1", "model.rope.scaling=linear", "model.rope.factor=8"});
  const ModelSpec model = open_model(desk / "runs/run")->model();
  EXPECT_EQ(layer_of(model, 0).rope().scaling(), proto::ROPE_SCALING_NONE);
  EXPECT_EQ(layer_of(model, 5).rope().factor(), 8);
  EXPECT_EQ(layer_of(model, 5).rope().base(), 1e6);
  desk.train({"model.from=base", "train.steps=1", "model.rope.base=1e4", "run.dir=runs/local"});
  EXPECT_EQ(layer_of(open_model(desk / "runs/local")->model(), 5).rope().base(), 1e4);
}

TEST_F(RunOrigin, NewTokensStartAtTheMeanOfTheOldOnAnyLayout) {
  desk.write_tokenizer("own", true, {{"chat_template", "mine"}});
  desk.make_base("base", {"data.tokenizer=own", "model.layers=2"});
  desk.write_tokenizer("wider", true, {{"additional_special_tokens", {"<a>", "<b>", "<c>"}}});
  const Words keys{"model.from=base", "data.tokenizer=wider", "optimizer.lr=0", "run.stop_after=1"};
  ASSERT_EQ(Process(desk.command(Desk::training(keys + layout_keys({2, 2, 1})), 4)).wait().status, 0);
  desk.train(keys + Words{"run.stop_after=2"});
  desk.run({"export", "runs/run", "--out", "grown"});
  EXPECT_EQ(desk.json("grown/tokenizer_config.json").at("chat_template"), "mine");

  const Tensors before = read_tensors(desk / "base");
  const Tensors after = read_tensors(desk / "grown");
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
  desk.write_tokenizer("own", false);
  desk.make_base("base", {"data.tokenizer=own"});
  desk.write_tokenizer("base", false, {{"additional_special_tokens", {"<tool>"}}});
  EXPECT_THAT(desk.train({"model.from=base", "run.dir=runs/plain"}), HasSubstr("vocabulary 258"));
  desk.write("book.jsonl", R"({"text": "a call of the <tool> in a long enough line"})");
  EXPECT_THAT(desk.train({"model.from=base"}), HasSubstr("the vocabulary grows from 258 to 259"));
}

TEST_F(RunOrigin, ABosThatOnlyTheModelsSettingsGiveIsNamedInTheExport) {
  desk.write("own/tokenizer.json", byte_level_json(false).dump());
  desk.write("own/generation_config.json", R"({"bos_token_id": 256})");
  desk.make_base("base", {"data.tokenizer=own", "data.eod=257"});
  EXPECT_EQ(desk.json("base/config.json").at("bos_token_id"), 256);
  EXPECT_EQ(desk.json("base/tokenizer_config.json").at("bos_token"), "<s>");
  EXPECT_EQ(desk.json("base/tokenizer_config.json").at("add_bos_token"), false);
}

TEST_F(RunOrigin, NewEndAndPaddingTokensGetRowsAndReachTheExport) {
  desk.write_tokenizer("own", false, {{"pad_token", "</s>"}});
  desk.make_base("base", {"data.tokenizer=own"});
  desk.write_tokenizer("padded", false, {{"pad_token", "<pad>"}});
  desk.train({"model.from=base", "data.tokenizer=padded", "data.eod=10"});
  desk.run({"export", "runs/run", "--out", "grown"});
  EXPECT_EQ(desk.json("grown/config.json").at("pad_token_id"), 258);
  EXPECT_EQ(desk.json("grown/generation_config.json").at("pad_token_id"), 258);
  EXPECT_EQ(desk.json("grown/tokenizer_config.json").at("eos_token"), "</s>");

  desk.write_tokenizer("other", false, {{"additional_special_tokens", {"<a>", "<b>"}}});
  EXPECT_THAT(desk.train({"model.from=grown", "data.tokenizer=other", "run.dir=runs/other"}),
              HasSubstr("the vocabulary grows from 259 to 260"));
  desk.write_tokenizer("base", false, {{"eos_token", "<end>"}});
  EXPECT_THAT(desk.train({"model.from=base", "run.dir=runs/end"}), HasSubstr("grows from 258 to 259"));
}

}  // namespace
}  // namespace kerf::test

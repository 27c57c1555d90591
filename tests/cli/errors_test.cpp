#include "checkpoint/run_folder.h"
#include "tests/support/runs.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

class Errors : public testing::Test {
 protected:
  const Workbench bench;
  const Scratch& scratch = bench.scratch();
};

TEST_F(Errors, BadInputIsOneMessageAndStatus2BeforeAnythingIsWritten) {
  const std::string text = scratch.write("text", std::string(100, 'x'));
  const std::string model = KERF_SOURCE_DIR "/tests/fixtures/llama/model";
  for (const auto& [overrides, words] : std::vector<std::pair<Words, std::string>>{
           {{"model.widht=3"}, "did you mean model.width?"},
           {{"optimizer.min_lr=1"}, "optimizer.min_lr=1 is above optimizer.lr"},
           {{"data.train=~"}, "set data.train"},
           {{"data.train=" + scratch / "absent"}, "absent does not exist"},
           {{"data.seq_len=200"},
            "data.validation has 161 tokens, but one sample of data.seq_len=200 takes 201"},
           {{"model.max_positions=10"}, "raise model.max_positions"},
           {{"model.vocab=~"}, "set model.vocab"},
           {{"data.train=" + text}, "both text and token files"},
           {{"data.train=" + text, "data.tokenizer=bytes"},
            "vocabulary is 53, but the bytes tokenizer has 257"},
           {{"data.tokenizer=tokenizer.json"}, "tokenizer.json does not exist"},
           {{"model.from=" + scratch / "absent"}, "is not a folder"},
           {{"model.from=" + model}, "model.layers=3, but " + model + " has 2"},
           {{"parallel.tensor=2"}, "does not fit 1 rank"},
           {{"data.train=" + scratch / "."}, "lies in the data folder"},
           {{"run.dir=" + text + "/run"}, "cannot make the folder"}}) {
    expect_one_error(run_kerf(1, bench.arguments("run", overrides)), 2, words);
  }
  EXPECT_FALSE(fs::exists(scratch / "run"));
}

TEST_F(Errors, AreToldOnceHoweverManyRanksThereAre) {
  expect_one_error(run_kerf(3, bench.arguments("run", {"parallel.tensor=2"})), 2, "does not fit 3 ranks");
  expect_one_error(run_kerf(3, {"train", scratch / "absent.yaml"}), 2, "absent.yaml: No such file");
  expect_one_error(run_kerf(3, {"train"}), 2, "CONFIG is required");
  expect_one_error(run_kerf(2, {"export", "x", "--out", "y"}), 2, "without mpirun");
}

TEST_F(Errors, BadCommandsAreStatus2) {
  expect_one_error(run_kerf(1, {}), 2, "no command");
  expect_one_error(run_kerf(1, {"trian"}), 2, "trian");
  expect_one_error(run_kerf(1, {"export", scratch.path(), "--out", scratch / "out"}), 2, "holds no model");
  expect_one_error(run_kerf(1, {"export", "x", "--out", "y", "--dtype", "int8"}), 2, "int8");
}

TEST_F(Errors, RawTextIsNotFedToAModelOfAnotherTokenizer) {
  bench.train("base", {}, {"model.vocab=300"});
  const Words keys{"model.vocab=300", "model.from=" + scratch / "base", "data.validation=~",
                   "data.train=" + scratch.write("text", std::string(100, 'x'))};
  expect_one_error(run_kerf(1, bench.arguments("run", keys)), 2, "cannot apply to raw text");
  expect_one_error(run_kerf(1, bench.arguments("base", keys + Words{"model.from=~"})), 2,
                   "cannot apply to raw text");
  EXPECT_THAT(bench.train("run", {}, keys + Words{"data.tokenizer=bytes"}), HasSubstr("finished"));
}

TEST_F(Errors, AnIdPastTheVocabularyOnOneReplicaEndsTheJobWhenItIsRead) {
  std::vector<int64_t> ids = random_ids(1000, 53);
  ids[13 * 20 + 4] = 53;  // in the last sample of step 2
  const Words keys{"data.train=" + write_tokens(scratch / "bad", ids), "data.shuffle=false"};
  expect_one_error(run_kerf(4, bench.arguments("run", layout_keys({1, 2, 2}) + keys)), 2,
                   "bad.bin has the id 53 at token offset 264");
  EXPECT_EQ(bench.metrics("run").size(), 1);
  EXPECT_THAT(read_file(scratch / "run/coordinator.log"), HasSubstr("token offset 264"));
}

TEST_F(Errors, ABadValidationIdLosesNoTraining) {
  const Words keys{"data.validation=" + write_tokens(scratch / "bad", random_ids(100, 1000))};
  expect_one_error(run_kerf(2, bench.arguments("run", keys)), 2, "bad.bin has the id");
  EXPECT_THAT(bench.train("run"), HasSubstr("resuming after step 2"));
}

TEST_F(Errors, WeightsThatAreNotFiniteNeverReplaceACheckpoint) {
  bench.train("run", {}, {"run.stop_after=2"});
  const Words keys{"optimizer.lr=3e40", "run.allow_change=rate", "checkpoint.keep=1", "data.validation=~"};
  expect_one_error(run_kerf(1, bench.arguments("run", keys)), 1, "is not finite");
  EXPECT_THAT(bench.train("run"), HasSubstr("resuming after step 2"));
}

TEST_F(Errors, AModelThatTransformersWouldRefuseIsNotExported) {
  EXPECT_THAT(bench.train("run", {}, {"model.logit_cap=2"}), HasSubstr("cannot be exported"));
  expect_one_error(run_kerf(1, {"export", scratch / "run", "--out", scratch / "out"}), 2, "logit_cap=2");
}

TEST_F(Errors, AShardThatOneRankCannotReadEndsTheJob) {
  bench.train("run", {1, 2, 1}, {"run.stop_after=1"});
  fs::remove(RunFolder(scratch / "run").checkpoint(1) / "rank-00001.h5");
  expect_one_error(run_kerf(2, bench.arguments("run", layout_keys({1, 2, 1}))), 2,
                   "rank-00001.h5 is damaged: it is missing");
}

TEST_F(Errors, ASaveThatFailsOnOneRankIsNotCommitted) {
  const Words large{"model.ffn_width=8000", "train.steps=2"};
  bench.train("run", {}, large + Words{"run.stop_after=1"});
  // To rank 1 the disk is full. The shard is larger than the limit, and Open MPI's shared memory smaller.
  const std::string limit = R"([ "${PMI_RANK:-$OMPI_COMM_WORLD_RANK}" = 1 ] && ulimit -f 10000; exec "$@")";
  const Words command = Words{"env", "OMPI_MCA_btl_sm_segment_size=4194304"} + launcher(2) +
                        Words{"sh", "-c", limit, "sh", KERF_BINARY} + bench.arguments("run", large);
  expect_one_error(Process(command).wait(), 1, "rank-00001.h5: File too large");
  const RunFolder run(scratch / "run");
  EXPECT_EQ(run.newest_checkpoint(), run.checkpoint(1));
  EXPECT_THAT(bench.train("run", {}, large), HasSubstr("resuming after step 1"));
}

TEST_F(Errors, RuinedWeightsStopTheRunUnsaved) {
  for (const auto& [name, key] : {std::pair{"huge", "optimizer.lr=1e30"},
                                  {"later", "checkpoint.every=2"},
                                  {"at_once", "checkpoint.every=1"},
                                  {"last", "run.stop_after=1"}}) {
    const Words keys{"optimizer.lr=1e12", "model.norm_placement=post", "checkpoint.every=1",
                     "train.steps=9",     "data.validation=~",         key};
    expect_one_error(run_kerf(2, bench.arguments(name, keys + layout_keys({2, 1, 1}))), 1, "is not finite");
    EXPECT_EQ(RunFolder(scratch / name).newest_checkpoint(), std::nullopt);
  }
}

}  // namespace
}  // namespace kerf::test

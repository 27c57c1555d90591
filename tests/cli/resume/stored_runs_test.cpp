#include "checkpoint/manifest.h"
#include "checkpoint/run_folder.h"
#include "tests/support/runs.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

// Run folders in each format that is read; tests/fixtures/make_stored_run.sh makes one. They never change.
class StoredRun : public testing::TestWithParam<int> {
 protected:
  const Scratch scratch;
  const RunFolder run{scratch / "run"};

  void SetUp() override {
    const fs::path fixtures = KERF_SOURCE_DIR "/tests/fixtures/stored_runs";
    for (const char* name : {"config.yaml", "text.txt"}) fs::copy(fixtures / name, scratch / name);
    fs::copy(fixtures / fmt::format("version-{}", GetParam()), run.root(), fs::copy_options::recursive);
  }

  // The fixtures' paths are relative.
  Outcome kerf(const Words& arguments) const {
    return Process(Words{"env", "-C", scratch.path(), KERF_BINARY} + arguments).wait();
  }
  nlohmann::json recorded(const std::string& name) const {
    return nlohmann::json::parse(read_file(run.root() / name));
  }
};

TEST_P(StoredRun, RestoresAndResumesWithTheRecordedLosses) {
  EXPECT_EQ(read_manifest(run.checkpoint(2)).format_version(), GetParam());
  EXPECT_EQ(kerf({"inspect", "run", "--verify"}).status, 0);
  const Outcome evaluated = kerf({"eval", "run", "--data", "text.txt", "--seq-len", "8", "--json"});
  ASSERT_EQ(evaluated.status, 0) << evaluated.err;
  EXPECT_NEAR(nlohmann::json::parse(evaluated.out).at("loss"), recorded("eval.json").at("loss"), 1e-5);

  // The last step's loss depends on the stored moments too.
  const Outcome resumed = kerf({"train", "config.yaml"});
  ASSERT_EQ(resumed.status, 0) << resumed.err;
  EXPECT_THAT(resumed.out, HasSubstr("resuming after step 2"));
  const std::string rows = read_file(run.metrics());
  const auto last = nlohmann::json::parse(rows.substr(rows.rfind('\n', rows.size() - 2)));
  EXPECT_EQ(last.at("step"), recorded("last_step.json").at("step"));
  EXPECT_NEAR(last.at("loss"), recorded("last_step.json").at("loss"), 1e-5);
}

TEST_P(StoredRun, IsSetAsideWhenAShardIsCutShort) {
  fs::resize_file(run.checkpoint(2) / shard_name(1), 1000);
  expect_one_error(kerf({"train", "config.yaml"}), 2, "rank-00001.h5 is damaged: it is cut short");
  EXPECT_EQ(run.set_aside_checkpoints().size(), 1);
}

TEST_P(StoredRun, RefusesFormat1AndNeitherPrunesItNorSetsItAside) {
  // Its shards have no seal, so they would look damaged if anything read them.
  const auto put_format_1 = [&](int step) {
    fs::create_directories(run.checkpoint(step));
    write_atomically(manifest_path(run.checkpoint(step)),
                     replaced(read_file(KERF_SOURCE_DIR "/tests/fuzz/corpus/manifest/bad-version-1"),
                              R"("step":2)", fmt::format(R"("step":{})", step)));
    for (const int rank : {0, 1}) write_atomically(run.checkpoint(step) / shard_name(rank), "\x89HDF");
  };
  const auto expect_in_place = [&](int step) {
    EXPECT_TRUE(fs::exists(manifest_path(run.checkpoint(step))));
    for (const int rank : {0, 1}) EXPECT_EQ(read_file(run.checkpoint(step) / shard_name(rank)), "\x89HDF");
    EXPECT_THAT(run.set_aside_checkpoints(), testing::IsEmpty());
  };
  put_format_1(3);
  for (const Words& command :
       {Words{"train", "config.yaml"}, Words{"eval", "run", "--data", "text.txt", "--seq-len", "8"},
        Words{"export", "run", "--out", "out"}, Words{"inspect", "run", "--verify"}}) {
    const Outcome outcome = kerf(command);
    EXPECT_EQ(outcome.status, 2) << command.front();
    EXPECT_THAT(outcome.err, HasSubstr("has format version 1, and this kerf reads versions 2 to"));
    EXPECT_THAT(outcome.err, testing::Not(HasSubstr("damaged")));
    expect_in_place(3);
  }

  fs::remove_all(run.checkpoint(3));
  put_format_1(1);
  const Outcome resumed = kerf({"train", "config.yaml", "checkpoint.keep=1"});
  ASSERT_EQ(resumed.status, 0) << resumed.err;
  expect_in_place(1);
}

INSTANTIATE_TEST_SUITE_P(Version, StoredRun, testing::Range(kOldestCheckpointFormat, kCheckpointFormat + 1),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace kerf::test

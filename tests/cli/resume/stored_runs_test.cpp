#include "checkpoint/manifest.h"
#include "checkpoint/run_folder.h"
#include "tests/support/runs.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

// Run folders that earlier releases wrote; tests/fixtures/make_stored_run.sh makes one. They never change.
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

INSTANTIATE_TEST_SUITE_P(Version, StoredRun, testing::Range(1, kCheckpointFormat + 1),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace kerf::test

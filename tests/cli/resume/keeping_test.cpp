// What everyday actions must not destroy.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <csignal>
#include <thread>

#include "tests/support/working_folder.h"

namespace kerf::test {
namespace {

// About how much longer the kernels take.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr int kSanitizerSlowdown = 30;
#else
constexpr int kSanitizerSlowdown = 1;
#endif

using testing::ElementsAre;
using testing::HasSubstr;

class Keeping : public testing::Test {
 protected:
  const WorkingFolder cwd;
  const Words endless{"train.steps=1000000", "checkpoint.every=0"};
  // Its steps take seconds.
  const Words slow{"model.width=512", "model.layers=2",
                   "train.batch=" + std::to_string(1500 / kSanitizerSlowdown), "parallel.micro_batch=25"};

  void expect_last_step_saved() const {
    EXPECT_THAT(cwd.saved_steps(), ElementsAre(cwd.json_lines("runs/run/metrics.jsonl").size()));
  }
  Outcome in_shell(const std::string& line) const {
    return Process({"env", "-C", cwd.path(), "bash", "-o", "pipefail", "-c", line, KERF_BINARY}).wait();
  }
};

TEST_F(Keeping, AMilestoneOutlivesItsKey) {
  cwd.train({"checkpoint.every=3", "checkpoint.milestone_every=4", "run.stop_after=10"});
  cwd.train({"checkpoint.every=1", "checkpoint.milestone_every=3", "run.stop_after=11"});
  cwd.train({"checkpoint.every=1", "checkpoint.keep=2"});
  EXPECT_THAT(cwd.saved_steps(), ElementsAre(4, 6, 8, 9, 19, 20));
}

TEST_F(Keeping, AResumeWithoutTheKeyKeepsAsManyAsBefore) {
  cwd.train({"checkpoint.every=2", "checkpoint.keep=5", "run.stop_after=10"});
  cwd.train({"run.stop_after=11"});
  EXPECT_THAT(cwd.saved_steps(), ElementsAre(4, 6, 8, 10, 11));
}

TEST_F(Keeping, TheEndOfAScheduleOutlivesItsExtension) {
  cwd.train();
  EXPECT_THAT(cwd.train({"train.steps=40", "checkpoint.every=5", "checkpoint.keep=1"}),
              HasSubstr("the learning rate was 0.001 at step 20, and is 0.0055 at step 21"));
  EXPECT_THAT(cwd.saved_steps(), ElementsAre(20, 40));
}

TEST_F(Keeping, SoDoesTheEndOfAScheduleThatWasCutShort) {
  const Words keys{"optimizer.schedule=constant", "checkpoint.every=10", "checkpoint.keep=1"};
  cwd.train(keys + Words{"train.steps=40", "run.stop_after=20"});
  cwd.train(keys);
  cwd.train(keys + Words{"train.steps=40"});
  EXPECT_THAT(cwd.saved_steps(), ElementsAre(20, 40));
}

TEST_F(Keeping, TheLastCheckpointBeforeADivergenceStaysOverResumes) {
  const Words keys{"train.steps=400", "optimizer.schedule=constant", "checkpoint.every=10",
                   "checkpoint.keep=1"};
  cwd.train(keys + Words{"run.stop_after=100"});
  const Words wild = keys + Words{"optimizer.lr=3", "run.allow_change=rate"};
  EXPECT_THAT(cwd.train(wild + Words{"run.stop_after=150"}),
              HasSubstr("step-00000100 is kept until the loss"));
  cwd.train(wild + Words{"run.stop_after=200"});
  EXPECT_THAT(cwd.saved_steps(), ElementsAre(100, 200));
}

TEST_F(Keeping, ShardsAndHistoryOutliveALostManifest) {
  cwd.train();
  const std::string shard = read_file(cwd / "runs/run/checkpoints/step-00000020/rank-00000.h5");
  const std::string metrics = read_file(cwd / "runs/run/metrics.jsonl");
  fs::remove(cwd / "runs/run/checkpoints/step-00000020/manifest.json");
  EXPECT_THAT(cwd.train({"run.stop_after=1"}), HasSubstr("starting at step 1"));
  EXPECT_EQ(read_file(cwd / "runs/run/checkpoints/set-aside/step-00000020.no-manifest/rank-00000.h5"), shard);
  EXPECT_EQ(read_file(cwd / "runs/run/earlier-starts/1/metrics.jsonl"), metrics);
  EXPECT_FALSE(fs::is_empty(cwd / "runs/run/earlier-starts/1/tensorboard"));
  EXPECT_EQ(cwd.json_lines("runs/run/metrics.jsonl").size(), 1);
}

TEST_F(Keeping, AKillBeforeTheFirstSaveNeedsNoHelp) {
  Process job(cwd.command(WorkingFolder::training(endless)));
  await_output(job, "step      50/");
  ::kill(job.id(), SIGKILL);
  job.wait();
  cwd.train();
  EXPECT_THAT(cwd.saved_steps(), ElementsAre(20));
}

TEST_F(Keeping, AnotherToolsFolderIsRefusedUntouched) {
  for (const std::string name :
       {"checkpoints/step-00000005/model.pt", "checkpoints/step-00000005/manifest.json", "config.yaml",
        "metrics.jsonl", "plan.json", "tensorboard/events", ".lock"}) {
    fs::remove_all(cwd / "theirs");
    const std::string file = cwd.write("theirs/" + name, "precious");
    cwd.expect_refusal({"run.dir=theirs"}, "that kerf did not write: " + name.substr(0, name.find('/')));
    EXPECT_EQ(read_file(file), "precious");
    EXPECT_EQ(std::distance(fs::directory_iterator(cwd / "theirs"), {}), 1);
  }
}

TEST_F(Keeping, AUsersConfigInTheRunsFolderIsNeverReplaced) {
  const std::string config = read_file(cwd / "run.yaml");
  cwd.write("runs/run/config.yaml", config);
  cwd.write("runs/run/notes.txt", "other names are welcome");
  cwd.run({"train", "runs/run/config.yaml", "run.dir=runs/run", "run.stop_after=1"});
  cwd.train();
  EXPECT_EQ(read_file(cwd / "runs/run/config.yaml"), config);
}

TEST_F(Keeping, AnOutReplacesOnlyWhatKerfWrote) {
  cwd.train();
  for (const auto& [file, command] : std::vector<std::pair<std::string, Words>>{
           {"ids.bin", {"prepare", "book.jsonl", "--out", "ids"}},
           {"ids.idx", {"prepare", "book.jsonl", "--out", "ids"}},
           {"page.html", {"report", "runs/run", "--out", "page.html"}},
           {"model/generation_config.json", {"export", "runs/run", "--out", "model"}}}) {
    cwd.write(file, "precious");
    expect_one_error(cwd.kerf(command), 2, file);
    EXPECT_EQ(read_file(cwd / file), "precious");
    fs::remove(cwd / file);
    cwd.run(command);
    if (command[0] != "export") cwd.run(command);
  }
}

TEST_F(Keeping, CtrlCAndAHangUpSave) {
  for (const int signal : {SIGINT, SIGHUP}) {
    fs::remove_all(cwd / "runs");
    Process job(Words{"env", "--default-signal=HUP"} + cwd.command(WorkingFolder::training(endless)));
    await_output(job, "loss");
    ::kill(job.id(), signal);
    EXPECT_EQ(job.wait().status, 75);
    expect_last_step_saved();
  }
}

TEST_F(Keeping, ASecondCtrlCEndsAtOnce) {
  Process job(cwd.command(WorkingFolder::training(endless + slow + Words{"train.batch=50000"})));
  await_output(job, "kernels");
  ::kill(job.id(), SIGINT);
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  ::kill(job.id(), SIGINT);
  EXPECT_EQ(job.wait().status, 128 + SIGINT);
  EXPECT_THAT(cwd.saved_steps(), testing::IsEmpty());
}

// mpirun would kill its ranks two seconds later.
TEST_F(Keeping, CtrlCToMpirunSavesThoughTheStepTakesLonger) {
  Process job(cwd.command(WorkingFolder::training(endless + slow + Words{"parallel.data=2"}), 2));
  await_output(job, "kernels");
  ::kill(job.id(), SIGINT);
  job.wait();
  EXPECT_THAT(cwd.saved_steps(), ElementsAre(1));
  EXPECT_THAT(read_file(cwd / "runs/run/coordinator.log"), HasSubstr("stopped as asked at step 1"));
}

// `script` gives it a terminal, which hangs up as `script` is killed. mpirun then has two signals.
TEST_F(Keeping, ClosingMpirunsTerminalSaves) {
  if (!has_open_mpi()) GTEST_SKIP() << "MPICH kills its ranks at once";
  const std::string launch = fmt::format(
      "'{}'",
      fmt::join(cwd.command(WorkingFolder::training(endless + slow + Words{"parallel.data=2"}), 2), "' '"));
  cwd.write("shell.sh", launch + " &\ntrap 'kill -HUP $!; sleep 0.1; kill -HUP $!' HUP\nwait");
  Process terminal({"env", "--default-signal=HUP", "SHELL=/bin/sh", "script", "-qfc",
                    "exec bash " + cwd / "shell.sh", "/dev/null"});
  await_output(terminal, "kernels");
  ::kill(terminal.id(), SIGKILL);
  terminal.wait();
  const auto is_done = [&] {
    return read_file(cwd / "runs/run/coordinator.log").find("  done ") != std::string::npos;
  };
  for (int look = 0; look < 600 && !is_done(); ++look)
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  EXPECT_THAT(cwd.saved_steps(), ElementsAre(1));
}

TEST_F(Keeping, AClosedPipeLosesNoStepAndIsAFailure) {
  const Outcome outcome = in_shell(R"("$0" train run.yaml train.steps=2000 checkpoint.every=0 | head -n 1)");
  expect_one_error(outcome, 1, "standard output could not be written");
  EXPECT_THAT(cwd.saved_steps(), ElementsAre(2000));
}

TEST_F(Keeping, OutputThatIsLostFailsEveryCommand) {
  cwd.train();
  for (const char* words :
       {"--help", "--version", "config", "plan run.yaml --json", "inspect runs/run", "train run.yaml",
        "samples runs/run --step 1", "eval runs/run --data book.jsonl --seq-len 8 --json",
        "generate runs/run --prompt a", "report runs/run --out a.html", "rewind runs/run --to 20",
        "prepare book.jsonl --out ids", "export runs/run --out $RANDOM"}) {
    for (const char* sink : {">/dev/full", ">&-"})
      EXPECT_EQ(in_shell(fmt::format(R"("$0" {} {})", words, sink)).status, 1) << words << sink;
  }
}

}  // namespace
}  // namespace kerf::test

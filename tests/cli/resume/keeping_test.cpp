// What everyday actions must not destroy.
#include <fmt/format.h>

#include <csignal>
#include <thread>

#include "tests/support/desk.h"

namespace kerf::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Keeping : public testing::Test {
 protected:
  const Desk desk;
  const Words endless{"train.steps=1000000", "checkpoint.every=0"};
  // Its steps take seconds.
  const Words slow{"model.width=512", "model.layers=2", "train.batch=1500", "parallel.micro_batch=25"};

  void expect_last_step_saved() const {
    EXPECT_THAT(desk.saved_steps(), ElementsAre(desk.json_lines("runs/run/metrics.jsonl").size()));
  }
  Outcome in_shell(const std::string& line) const {
    return Process({"env", "-C", desk.path(), "bash", "-o", "pipefail", "-c", line, KERF_BINARY}).wait();
  }
};

TEST_F(Keeping, AMilestoneOutlivesItsKey) {
  desk.train({"checkpoint.every=3", "checkpoint.milestone_every=4", "run.stop_after=10"});
  desk.train({"checkpoint.every=1", "checkpoint.milestone_every=3", "run.stop_after=11"});
  desk.train({"checkpoint.every=1", "checkpoint.keep=2"});
  EXPECT_THAT(desk.saved_steps(), ElementsAre(4, 6, 8, 9, 19, 20));
}

TEST_F(Keeping, AResumeWithoutTheKeyKeepsAsManyAsBefore) {
  desk.train({"checkpoint.every=2", "checkpoint.keep=5", "run.stop_after=10"});
  desk.train({"run.stop_after=11"});
  EXPECT_THAT(desk.saved_steps(), ElementsAre(4, 6, 8, 10, 11));
}

TEST_F(Keeping, TheEndOfAScheduleOutlivesItsExtension) {
  desk.train();
  EXPECT_THAT(desk.train({"train.steps=40", "checkpoint.every=5", "checkpoint.keep=1"}),
              HasSubstr("the learning rate was 0.001 at step 20, and is 0.0055 at step 21"));
  EXPECT_THAT(desk.saved_steps(), ElementsAre(20, 40));
}

TEST_F(Keeping, SoDoesTheEndOfAScheduleThatWasCutShort) {
  const Words keys{"optimizer.schedule=constant", "checkpoint.every=10", "checkpoint.keep=1"};
  desk.train(keys + Words{"train.steps=40", "run.stop_after=20"});
  desk.train(keys);
  desk.train(keys + Words{"train.steps=40"});
  EXPECT_THAT(desk.saved_steps(), ElementsAre(20, 40));
}

TEST_F(Keeping, TheLastCheckpointBeforeADivergenceStaysOverResumes) {
  const Words keys{"train.steps=400", "optimizer.schedule=constant", "checkpoint.every=10",
                   "checkpoint.keep=1"};
  desk.train(keys + Words{"run.stop_after=100"});
  const Words wild = keys + Words{"optimizer.lr=3", "run.allow_change=rate"};
  EXPECT_THAT(desk.train(wild + Words{"run.stop_after=150"}),
              HasSubstr("step-00000100 is kept until the loss"));
  desk.train(wild + Words{"run.stop_after=200"});
  EXPECT_THAT(desk.saved_steps(), ElementsAre(100, 200));
}

TEST_F(Keeping, ShardsAndHistoryOutliveALostManifest) {
  desk.train();
  const std::string shard = read_file(desk / "runs/run/checkpoints/step-00000020/rank-00000.h5");
  const std::string metrics = read_file(desk / "runs/run/metrics.jsonl");
  fs::remove(desk / "runs/run/checkpoints/step-00000020/manifest.json");
  EXPECT_THAT(desk.train({"run.stop_after=1"}), HasSubstr("starting at step 1"));
  EXPECT_EQ(read_file(desk / "runs/run/checkpoints/set-aside/step-00000020.no-manifest/rank-00000.h5"),
            shard);
  EXPECT_EQ(read_file(desk / "runs/run/earlier-starts/1/metrics.jsonl"), metrics);
  EXPECT_FALSE(fs::is_empty(desk / "runs/run/earlier-starts/1/tensorboard"));
  EXPECT_EQ(desk.json_lines("runs/run/metrics.jsonl").size(), 1);
}

TEST_F(Keeping, AKillBeforeTheFirstSaveNeedsNoHelp) {
  Process job(desk.command(Desk::training(endless)));
  await_output(job, "step      50/");
  ::kill(job.id(), SIGKILL);
  job.wait();
  desk.train();
  EXPECT_THAT(desk.saved_steps(), ElementsAre(20));
}

TEST_F(Keeping, AnotherToolsFolderIsRefusedUntouched) {
  for (const std::string name :
       {"checkpoints/step-00000005/model.pt", "checkpoints/step-00000005/manifest.json", "config.yaml",
        "metrics.jsonl", "plan.json", "tensorboard/events", ".lock"}) {
    fs::remove_all(desk / "theirs");
    const std::string file = desk.write("theirs/" + name, "precious");
    desk.expect_refusal({"run.dir=theirs"}, "that kerf did not write: " + name.substr(0, name.find('/')));
    EXPECT_EQ(read_file(file), "precious");
    EXPECT_EQ(std::distance(fs::directory_iterator(desk / "theirs"), {}), 1);
  }
}

TEST_F(Keeping, AUsersConfigInTheRunsFolderIsNeverReplaced) {
  const std::string config = read_file(desk / "run.yaml");
  desk.write("runs/run/config.yaml", config);
  desk.write("runs/run/notes.txt", "other names are welcome");
  desk.run({"train", "runs/run/config.yaml", "run.dir=runs/run", "run.stop_after=1"});
  desk.train();
  EXPECT_EQ(read_file(desk / "runs/run/config.yaml"), config);
}

TEST_F(Keeping, AnOutReplacesOnlyWhatKerfWrote) {
  desk.train();
  for (const auto& [file, command] : std::vector<std::pair<std::string, Words>>{
           {"ids.bin", {"prepare", "book.jsonl", "--out", "ids"}},
           {"ids.idx", {"prepare", "book.jsonl", "--out", "ids"}},
           {"page.html", {"report", "runs/run", "--out", "page.html"}},
           {"model/generation_config.json", {"export", "runs/run", "--out", "model"}}}) {
    desk.write(file, "precious");
    expect_one_error(desk.kerf(command), 2, file);
    EXPECT_EQ(read_file(desk / file), "precious");
    fs::remove(desk / file);
    desk.run(command);
    if (command[0] != "export") desk.run(command);
  }
}

TEST_F(Keeping, CtrlCAndAHangUpSave) {
  for (const int signal : {SIGINT, SIGHUP}) {
    fs::remove_all(desk / "runs");
    Process job(Words{"env", "--default-signal=HUP"} + desk.command(Desk::training(endless)));
    await_output(job, "loss");
    ::kill(job.id(), signal);
    EXPECT_EQ(job.wait().status, 75);
    expect_last_step_saved();
  }
}

TEST_F(Keeping, ASecondCtrlCEndsAtOnce) {
  Process job(desk.command(Desk::training(endless + slow + Words{"train.batch=50000"})));
  await_output(job, "kernels");
  ::kill(job.id(), SIGINT);
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  ::kill(job.id(), SIGINT);
  EXPECT_EQ(job.wait().status, 128 + SIGINT);
  EXPECT_THAT(desk.saved_steps(), testing::IsEmpty());
}

// mpirun would kill its ranks two seconds later.
TEST_F(Keeping, CtrlCToMpirunSavesThoughTheStepTakesLonger) {
  Process job(desk.command(Desk::training(endless + slow + Words{"parallel.data=2"}), 2));
  await_output(job, "kernels");
  ::kill(job.id(), SIGINT);
  job.wait();
  EXPECT_THAT(desk.saved_steps(), ElementsAre(1));
  EXPECT_THAT(read_file(desk / "runs/run/coordinator.log"), HasSubstr("stopped as asked at step 1"));
}

// `script` gives it a terminal, which hangs up as `script` is killed. mpirun then has two signals.
TEST_F(Keeping, ClosingMpirunsTerminalSaves) {
  const std::string launch = fmt::format(
      "'{}'", fmt::join(desk.command(Desk::training(endless + slow + Words{"parallel.data=2"}), 2), "' '"));
  desk.write("shell.sh", launch + " &\ntrap 'kill -HUP $!; sleep 0.1; kill -HUP $!' HUP\nwait");
  Process terminal({"env", "--default-signal=HUP", "SHELL=/bin/sh", "script", "-qfc",
                    "exec bash " + desk / "shell.sh", "/dev/null"});
  await_output(terminal, "kernels");
  ::kill(terminal.id(), SIGKILL);
  terminal.wait();
  const auto is_done = [&] {
    return read_file(desk / "runs/run/coordinator.log").find("  done ") != std::string::npos;
  };
  for (int look = 0; look < 600 && !is_done(); ++look)
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  EXPECT_THAT(desk.saved_steps(), ElementsAre(1));
}

TEST_F(Keeping, AClosedPipeLosesNoStepAndIsAFailure) {
  const Outcome outcome = in_shell(R"("$0" train run.yaml train.steps=2000 checkpoint.every=0 | head -n 1)");
  expect_one_error(outcome, 1, "standard output could not be written");
  EXPECT_THAT(desk.saved_steps(), ElementsAre(2000));
}

TEST_F(Keeping, OutputThatIsLostFailsEveryCommand) {
  desk.train();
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

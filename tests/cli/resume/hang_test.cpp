#include <sys/file.h>
#include <sys/stat.h>

#include <csignal>
#include <memory>
#include <sstream>
#include <thread>

#include "core/stopwatch.h"
#include "parallel/mpi/world.h"
#include "tests/support/runs.h"

namespace kerf::test {
namespace {

using std::chrono::milliseconds;
using testing::ContainsRegex;
using testing::HasSubstr;

class Hang : public testing::Test {
 protected:
  const Workbench bench;
  const Words endless{"train.steps=1000000", "train.eval_every=0", "checkpoint.every=0"};
  std::unique_ptr<Process> job;

  // Each rank notes its process and host, and works in the folder `cwdN` if there is one.
  void start(const Words& launch, const Words& keys) {
    const std::string script =
        R"(rank=${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-0}}; echo $$ $(hostname) >"$0/rank$rank"
                                  cd "$0/cwd$rank" 2>/dev/null || cd "$0"; exec "$@")";
    job = std::make_unique<Process>(launch + Words{"sh", "-c", script, bench.scratch().path(), KERF_BINARY} +
                                    bench.arguments("run", keys + Words{"run.hang_timeout=2"}));
  }

  // By the launcher's numbers.
  std::pair<pid_t, std::string> process_and_host(int rank) const {
    std::pair<pid_t, std::string> found;
    std::istringstream(read_file(bench.scratch() / fmt::format("rank{}", rank))) >> found.first >>
        found.second;
    ensure(found.first > 1, "rank {} has not started", rank);
    return found;
  }

  void signal(const std::vector<int>& ranks, int number) const {
    for (const int rank : ranks) ::kill(process_and_host(rank).first, number);
  }

  void make_fifo(const std::string& name) const {
    fs::remove(bench.scratch().write(name, ""));
    ASSERT_EQ(::mkfifo((bench.scratch() / name).c_str(), 0600), 0);
  }

  // Waits for the job's end, and gives its one report.
  std::string report(int ranks) {
    const Outcome outcome = job->wait();
    expect_one_error(outcome, 1, "no progress for run.hang_timeout=2 s");
    for (int rank = 0; rank < ranks; ++rank) {
      const std::string process = std::to_string(process_and_host(rank).first);
      for (const Stopwatch waited; !has_ended(process) && waited.seconds() < 5;)
        std::this_thread::sleep_for(milliseconds(10));
      EXPECT_TRUE(has_ended(process)) << "rank " << rank;
    }
    const size_t begin = outcome.err.find("the job hung");
    return outcome.err.substr(begin, outcome.err.find('\n', begin) - begin);
  }

  void expect_in_log_once(const std::string& message) const {
    const std::string log = read_file(bench.scratch() / "run/coordinator.log");
    EXPECT_THAT(log, HasSubstr("error   " + message));
    EXPECT_EQ(log.find("the job hung"), log.rfind("the job hung"));
  }

  std::string report_after_stopping(const std::vector<int>& ranks, const Mesh& mesh) {
    start(launcher(mesh.size()), layout_keys(mesh) + endless);
    await_output(*job, "grad norm");
    signal(ranks, SIGSTOP);
    const std::string message = report(mesh.size());
    expect_in_log_once(message);
    return message;
  }
};

TEST_F(Hang, NamesAStoppedRankAndNotItsWaitingNeighbours) {
  const std::string message = report_after_stopping({2}, {1, 3, 1});
  EXPECT_THAT(message, HasSubstr("No answer has come from rank 2 on " + host_name() + " for"));
  EXPECT_THAT(message, ContainsRegex("hung in step [0-9]+: .* last seen .*Ranks waiting: [12] in an? "));
  EXPECT_THAT(message, testing::Not(HasSubstr("held up by")));
}

TEST_F(Hang, NamesRankZero) {
  EXPECT_THAT(report_after_stopping({0}, {2, 1, 2}), HasSubstr("No answer has come from rank 0 on"));
}

TEST_F(Hang, NamesBothJudges) {
  EXPECT_THAT(report_after_stopping({0, 1}, {1, 1, 4}), HasSubstr("No answer has come from ranks 0, 1 on"));
}

TEST_F(Hang, NamesARankThatIsStuckInAFileWhileItsOtherThreadsLive) {
  bench.scratch().write("cwd1/train.bin", read_file(bench.scratch() / "train.bin"));
  make_fifo("cwd1/train.idx");
  start(launcher(3), layout_keys({1, 1, 3}) + Words{"data.train=train.bin"});
  const std::string message = report(3);
  EXPECT_THAT(message, HasSubstr("held up by rank 1 on " + host_name() +
                                 ", stuck in a system call while starting up. Ranks waiting: "));
}

TEST_F(Hang, EndsALoneRankThatIsStuckInASave) {
  make_fifo("run/accounts.json.partial");
  start({}, layout_keys({}));
  const std::string message = report(1);
  EXPECT_THAT(
      message,
      ContainsRegex("hung in step 3: .*held up by rank 0 on .*, stuck in a system call while committing"));
  expect_in_log_once(message);
}

TEST_F(Hang, NamesAHostWhoseLinkIsCut) {
  if (Process(across(1, 1) + Words{"true"}).wait().status == kCannotMakeHosts) GTEST_SKIP();
  start(across(2, 2), layout_keys({1, 2, 2}) + endless);
  await_output(*job, "grad norm");
  const std::string host = process_and_host(1).second;
  const std::string hub = host.substr(0, host.size() - 1) + "switch";
  ASSERT_EQ(Process({"ip", "-n", hub, "link", "set", "port1", "down"}).wait().status, 0);
  const std::string message = report(4);
  EXPECT_THAT(message, ContainsRegex("from ranks 2, 3 on " + host + " for .* a cut link"));
  expect_in_log_once("the job hung");  // from either side
}

TEST_F(Hang, IsAPreparationThatGetsNowhere) {
  const Words keys{"data.train=" + bench.scratch().write("text", std::string(500, 'a')), "data.validation=~",
                   "model.vocab=~", "data.prepared_dir=" + bench.scratch() / "tokens"};
  bench.train("first", {}, keys);
  for (const fs::path& file : fs::directory_iterator(bench.scratch() / "tokens")) {
    if (file.extension() != ".idx") continue;
    fs::remove(file);
    const File lock(file.parent_path() / ("." + file.stem().string() + ".lock"), File::Mode::append);
    ASSERT_EQ(::flock(lock.descriptor(), LOCK_EX), 0);
    start(launcher(2), keys);
    EXPECT_THAT(report(2), ContainsRegex("rank 0 .*preparing raw text"));
    return;
  }
  FAIL() << "nothing was prepared";
}

TEST_F(Hang, IsNeitherALongStepNorASuspendedJob) {
  start(launcher(2), layout_keys({1, 2, 1}) + Words{"train.steps=1", "train.batch=2000", "model.width=96"});
  await_output(*job, "kernels");
  for (int turn = 0; turn < 10; ++turn) {
    signal({1}, SIGSTOP);
    std::this_thread::sleep_for(milliseconds(300));
    signal({1}, SIGCONT);
    std::this_thread::sleep_for(milliseconds(10));
  }
  signal({0, 1}, SIGSTOP);
  std::this_thread::sleep_for(milliseconds(2500));
  signal({0, 1}, SIGCONT);
  const Outcome outcome = job->wait();
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_GT(bench.metrics("run").at(0).at("step_seconds").get<double>(), 5) << "the step ended too soon";
}

}  // namespace
}  // namespace kerf::test

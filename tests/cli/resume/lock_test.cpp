#include <algorithm>
#include <csignal>
#include <sstream>
#include <thread>

#include "core/stopwatch.h"
#include "parallel/mpi/world.h"
#include "tests/support/runs.h"

namespace kerf::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

class Lock : public testing::Test {
 protected:
  const Workbench bench;
  const Scratch& scratch = bench.scratch();
  const Words endless{"train.steps=10000000", "checkpoint.every=5"};
  // Which also bounds the wait for an earlier job.
  const Words impatient{"run.hang_timeout=0.3"};

  static void wait_for_a_save(const Process& job) {
    for (const Stopwatch waited; job.out().find("saved") == std::string::npos;) {
      ensure(waited.seconds() < 60, "nothing was saved: {}", job.out());
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }

  Words one_more_step() const {
    return layout_keys({}) + endless +
           Words{fmt::format("run.stop_after={}",
                             std::ranges::count(read_file(scratch / "run/metrics.jsonl"), '\n') + 1)};
  }
};

TEST_F(Lock, KeepsOutASecondJobAndARewindAndDiesWithItsJob) {
  Process job(Words{KERF_BINARY} + bench.arguments("run", layout_keys({}) + endless));
  wait_for_a_save(job);
  ASSERT_EQ(::kill(job.id(), SIGSTOP), 0);
  const std::string holder = fmt::format("is in use by kerf, process {} on {};", job.id(), host_name());
  fs::create_directory_symlink(scratch / "run", scratch / "alias");
  expect_one_error(run_kerf(2, bench.arguments("alias", endless + impatient)), 2, holder);
  expect_one_error(run_kerf(1, {"rewind", scratch / "run", "--to", "5"}), 2, holder);
  ASSERT_EQ(::kill(job.id(), SIGKILL), 0);
  job.wait();
  EXPECT_THAT(bench.train("run", {}, one_more_step()), HasSubstr("resuming after step"));
}

TEST_F(Lock, WaitsForTheRanksThatOutliveRank0) {
  Process job(launcher(2) + Words{KERF_BINARY} + bench.arguments("run", layout_keys({1, 2, 1}) + endless));
  wait_for_a_save(job);
  std::string word;
  pid_t leader = 0;
  ASSERT_TRUE(std::istringstream(read_file(scratch / "run/.lock")) >> word >> leader);
  const auto children_of = [](pid_t process) {
    return read_file(fmt::format("/proc/{0}/task/{0}/children", process));
  };
  const pid_t parent =
      has_open_mpi() ? job.id() : std::stoi(children_of(job.id()));  // MPICH has a proxy between
  ASSERT_THAT(children_of(parent), HasSubstr(std::to_string(leader)));
  ASSERT_EQ(::kill(parent, SIGSTOP), 0);  // so that mpirun does not end rank 1 yet
  ASSERT_EQ(::kill(leader, SIGKILL), 0);
  expect_one_error(run_kerf(1, bench.arguments("run", endless + Words{"run.hang_timeout=1"})), 2,
                   "ranks that have outlived their rank 0");

  Process next(Words{KERF_BINARY} + bench.arguments("run", one_more_step()));
  ASSERT_EQ(::kill(parent, SIGCONT), 0);
  const Outcome outcome = next.wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST_F(Lock, LeavesNoFolderOfARefusedConfig) {
  expect_one_error(run_kerf(2, bench.arguments("new/deep/run", layout_keys({3, 1, 1}))), 2, "does not fit");
  EXPECT_FALSE(fs::exists(scratch / "new"));
}

TEST_F(Lock, NamesEachHostThatSeesAnotherFolderOrOtherData) {
  // In its own mount namespace, host 1 gets an empty folder in place of `shared`, and hosts 2 and 3 get
  // `copy`.
  const std::string mount = R"(case $(hostname) in *-0) ;; *-1) mount -t tmpfs none "$0/shared" ;;
    *) mount --bind "$0/copy" "$0/shared" ;; esac; exec "$@")";
  bench.train("copy/run", {}, {"run.stop_after=1"});
  fs::create_directory(scratch / "shared");
  write_tokens(scratch / "copy/data", random_ids(500, 53));
  const Words keys{"data.train=" + write_tokens(scratch / "shared/data", random_ids(400, 53))};
  const Outcome outcome = Process(across(4, 1) + Words{"sh", "-ec", mount, scratch.path(), KERF_BINARY} +
                                  bench.arguments("shared/run", keys))
                              .wait();
  if (outcome.status == 77) GTEST_SKIP() << outcome.err;
  expect_one_error(outcome, 2, "not every rank sees");
  for (const char* line :
       {R"(on kerf-\w+-1: run.dir=\S+ does not exist)", R"(on kerf-\w+-1: the data file \S+ does not exist)",
        R"(on kerf-\w+-2, kerf-\w+-3: run.dir=\S+ is another folder)",
        R"(on kerf-\w+-2, kerf-\w+-3: the data has \S+ of 1000 bytes where rank 0 sees \S+ of 800)"}) {
    EXPECT_THAT(outcome.err, ContainsRegex(line));
  }
  EXPECT_FALSE(fs::exists(scratch / "shared/run"));
}

}  // namespace
}  // namespace kerf::test

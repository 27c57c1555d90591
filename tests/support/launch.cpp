#include "tests/support/launch.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "core/stopwatch.h"
#include "parallel/mpi/launcher.h"

namespace kerf::test {
namespace {

bool reap(pid_t id, double seconds, int& status) {
  for (const Stopwatch stopwatch; stopwatch.seconds() < seconds;) {
    if (::waitpid(id, &status, WNOHANG) == id) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return false;
}

}  // namespace

Process::Process(Words command) {
  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&streams, STDOUT_FILENO, output_.write("out", "").c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&streams, STDERR_FILENO, output_.write("err", "").c_str(), O_WRONLY, 0);
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  const int failure = ::posix_spawnp(&id_, arguments.front(), &streams, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&streams);
  ensure(failure == 0, "cannot start {}", command.front());
}

Process::~Process() {
  int status = 0;
  // mpirun takes its ranks with it on SIGTERM, but not on SIGKILL.
  for (const int signal : {SIGTERM, SIGKILL}) {
    if (id_ < 0 || ::kill(id_, signal) != 0 || reap(id_, 10, status)) return;
  }
}

Outcome Process::wait() {
  int status = 0;
  if (!reap(id_, 120, status)) throw Error("a process hangs, after printing:\n{}", out());
  id_ = -1;
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), out(),
          read_file(output_ / "err")};
}

size_t await_output(const Process& job, const std::string& words, size_t offset) {
  for (const Stopwatch waited; waited.seconds() < 60;
       std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    if (const size_t found = job.out().find(words, offset); found != std::string::npos) return found;
  }
  throw Error("\"{}\" was never printed in:\n{}", words, job.out());
}

Words launcher(int ranks) {
  if (ranks == 1) return {};
  return {KERF_LAUNCHER, "-np", std::to_string(ranks)};
}

bool has_open_mpi() {
  return mpi_library().starts_with("Open MPI");
}

Words harness() {
  return {"env", std::string("MPIRUN=") + KERF_MPIRUN, "ASAN_OPTIONS=detect_leaks=0",
          "OMPI_MCA_mpi_yield_when_idle=1", std::string(KERF_SOURCE_DIR) + "/deploy/hosts.sh"};
}

Words across(int hosts, int slots, const Words& options) {
  return harness() + Words{"--hosts", std::to_string(hosts), "--slots", std::to_string(slots)} + options +
         Words{"--round-robin", "--"};
}

bool has_ended(const std::string& process) {
  std::error_code failure;
  return fs::read_symlink("/proc/" + process + "/exe", failure).empty();
}

Outcome run_kerf(int ranks, const Words& arguments, const Words& environment) {
  return Process(launcher(ranks) + Words{"env"} + environment + Words{KERF_BINARY} + arguments).wait();
}

void expect_one_error(const Outcome& outcome, int status, const std::string& words) {
  constexpr std::string_view kMark = "kerf: error: ";
  EXPECT_EQ(outcome.status, status) << words;
  EXPECT_THAT(outcome.err, testing::HasSubstr(words));
  EXPECT_NE(outcome.err.find(kMark), std::string::npos) << outcome.err;
  EXPECT_EQ(outcome.err.find(kMark), outcome.err.rfind(kMark)) << outcome.err;
  EXPECT_THAT(outcome.out, testing::Not(testing::HasSubstr("error")));
}

}  // namespace kerf::test

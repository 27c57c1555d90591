#include "parallel/mpi/mpirun_hold.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <optional>
#include <tuple>

#include "parallel/mpi/mpirun.h"

namespace kerf {
namespace {

// Until this thread ends. Its shell does not see that, so it stays in the foreground. Some systems forbid it.
bool freeze(pid_t process) {
  return ::ptrace(PTRACE_SEIZE, process, nullptr, nullptr) == 0 &&
         ::ptrace(PTRACE_INTERRUPT, process, nullptr, nullptr) == 0;
}

// A helper lets the process go on once its pipe from this one closes, so even if this one is killed.
class Suspension {
 public:
  explicit Suspension(pid_t process) : process_(process) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) return;
    pipe_ = ends[1];
    posix_spawn_file_actions_t streams;
    posix_spawn_file_actions_init(&streams);
    posix_spawn_file_actions_adddup2(&streams, ends[0], STDIN_FILENO);
    std::array<std::string, 3> words{"sh", "-c",
                                     fmt::format("trap '' TERM INT HUP; read -r _; kill -CONT {}", process)};
    const std::array<char*, 4> arguments{words[0].data(), words[1].data(), words[2].data(), nullptr};
    if (::posix_spawn(&helper_, "/bin/sh", &streams, nullptr, arguments.data(), environ) == 0)
      ::kill(process, SIGSTOP);
    posix_spawn_file_actions_destroy(&streams);
    ::close(ends[0]);
  }
  Suspension(const Suspension&) = delete;
  Suspension& operator=(const Suspension&) = delete;
  ~Suspension() {
    ::kill(process_, SIGCONT);
    if (pipe_ >= 0) ::close(pipe_);
    if (helper_ > 0) ::waitpid(helper_, nullptr, 0);
  }

 private:
  pid_t process_;
  pid_t helper_ = 0;
  int pipe_ = -1;
};

// mpirun passes nothing on meanwhile.
void tell_terminal(std::string_view line) {
  const int screen =
      ::open(terminal_of_mpirun(STDERR_FILENO).c_str(), O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  if (screen < 0) return;
  std::ignore = ::write(screen, line.data(), line.size());
  ::close(screen);
}

}  // namespace

MpirunHold::MpirunHold(const World& world, std::function<int()> terminator) {
  const pid_t mpirun = world.rank() == 0 ? find_mpirun() : 0;
  if (mpirun == 0) return;
  watcher_ = std::jthread([&world, mpirun, terminator = std::move(terminator)](const std::stop_token& stop) {
    using std::chrono_literals::operator""ms;
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    const auto outlasts = [&](std::chrono::milliseconds time) {
      never.wait_for(lock, stop, time, [] { return false; });
      return !stop.stop_requested();
    };
    while (terminator() != mpirun && outlasts(20ms)) {
    }
    if (terminator() != mpirun) return;
    std::optional<Suspension> suspension;
    if (outlasts(grace_of(mpirun) / 2 - 100ms)) {
      if (!world.hears_all_ranks()) return;
      tell_terminal("\nkerf: saving after this step\n");
      if (!freeze(mpirun)) {
        tell_terminal(
            "kerf: mpirun is stopped until then, and will end by itself; fg or bg would lose the save\n");
        suspension.emplace(mpirun);
      }
      while (outlasts(50ms) && world.hears_all_ranks()) {
      }
    }
    tell_terminal("\nkerf: stopped; the run's coordinator.log says what was saved\n");
  });
}

}  // namespace kerf

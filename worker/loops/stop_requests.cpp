#include "worker/loops/stop_requests.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <thread>
#include <tuple>
#include <utility>

#include "checkpoint/run_folder.h"
#include "core/stopwatch.h"

namespace kerf {
namespace {

enum class Cause : uint8_t { none, time_limit, stop_file, user_signal, termination, hang_up, interrupt };
constexpr int kCauses = 7;

struct Signals {
  std::atomic<Cause> cause{Cause::none};
  std::atomic<int> terminator{0};
  std::atomic<int64_t> interrupted_at{0};  // in milliseconds
};

// A handler can reach nothing else.
Signals& signalled() {
  static constinit Signals signals;
  return signals;
}

// One Ctrl-C may come twice at once, from the terminal and from a wrapper such as `timeout` or sudo.
void take_interrupt() {
  constexpr int64_t kEchoMilliseconds = 20;
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t milliseconds = 1 + now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
  int64_t first = 0;
  if (signalled().interrupted_at.compare_exchange_strong(first, milliseconds)) {
    constexpr std::string_view kNotice = "\nkerf: saving after this step; Ctrl-C again ends it at once\n";
    if (::isatty(STDERR_FILENO) != 0) std::ignore = ::write(STDERR_FILENO, kNotice.data(), kNotice.size());
  } else if (milliseconds - first > kEchoMilliseconds) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
}

void take_stop_signal(int signal, siginfo_t* info, void* /*context*/) {
  const int interrupted_errno = errno;
  switch (signal) {
    case SIGUSR1: signalled().cause = Cause::user_signal; break;
    case SIGHUP: signalled().cause = Cause::hang_up; break;
    case SIGTERM:
      signalled().terminator = info->si_pid;
      signalled().cause = Cause::termination;
      break;
    default: signalled().cause = Cause::interrupt; take_interrupt();
  }
  errno = interrupted_errno;
}

double seconds_since_launch() {
  static const Stopwatch launch;
  return launch.seconds();
}

// A thread looks for the file until the flag is let go, as a look may wait for a slow disk.
std::shared_ptr<std::atomic<bool>> watch_for_file(const fs::path& path) {
  const auto is_there = [path] {
    std::error_code unseen;
    return fs::exists(path, unseen);
  };
  auto seen = std::make_shared<std::atomic<bool>>(is_there());
  std::thread([is_there, wanted = std::weak_ptr(seen)] {
    for (; !wanted.expired(); std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
      if (const auto flag = wanted.lock()) *flag = is_there();
    }
  }).detach();
  return seen;
}

}  // namespace

void listen_for_stop_signals() {
  seconds_since_launch();
  struct sigaction action{};
  action.sa_sigaction = take_stop_signal;
  action.sa_flags = SA_RESTART | SA_SIGINFO;
  for (const int signal : {SIGUSR1, SIGTERM, SIGINT}) ::sigaction(signal, &action, nullptr);
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) ::sigaction(SIGHUP, &action, nullptr);  // but not under nohup
  std::signal(SIGPIPE, SIG_IGN);  // the log's file is still written
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on file sizes is then a failed save, and no death
}

bool has_stop_signal() {
  return signalled().cause != Cause::none;
}

int sender_of_termination() {
  return signalled().terminator;
}

StopRequests::StopRequests(const proto::RunConfig& config, int rank)
    : config_(config),
      rank_(rank),
      stop_file_(RunFolder(config.dir()).stop_file()),
      has_stop_file_(rank == 0 ? watch_for_file(stop_file_) : nullptr),
      last_poll_(seconds_since_launch()) {}

double StopRequests::poll(double saving_seconds) {
  constexpr double kSafetyFactor = 1.5;
  constexpr double kSecondsToExit = 1;
  const double now = seconds_since_launch();
  longest_step_ = std::max(longest_step_, now - std::exchange(last_poll_, now));
  Cause cause = signalled().cause;
  if (cause == Cause::none && has_stop_file_ && *has_stop_file_) cause = Cause::stop_file;
  if (cause == Cause::none && config_.has_time_limit() &&
      now + kSafetyFactor * (longest_step_ + saving_seconds) + kSecondsToExit > config_.time_limit()) {
    cause = Cause::time_limit;
  }
  return cause == Cause::none ? 0 : rank_ * kCauses + static_cast<int>(cause);
}

std::string StopRequests::describe(double request) const {
  const int rank = static_cast<int>(request) / kCauses;
  switch (static_cast<Cause>(static_cast<int>(request) % kCauses)) {
    case Cause::time_limit: return fmt::format("run.time_limit={}", config_.time_limit());
    case Cause::stop_file: return stop_file_.string();
    case Cause::user_signal: return fmt::format("SIGUSR1 to rank {}", rank);
    case Cause::hang_up: return fmt::format("SIGHUP to rank {}", rank);
    case Cause::interrupt: return fmt::format("SIGINT to rank {}", rank);
    default: return fmt::format("SIGTERM to rank {}", rank);
  }
}

}  // namespace kerf

#include "worker/stop_requests.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>
#include <utility>

#include "checkpoint/run_folder.h"
#include "core/stopwatch.h"

namespace kerf {
namespace {

enum class Cause : uint8_t { none, time_limit, stop_file, user_signal, termination };
constexpr int kCauses = 5;

// A handler can reach nothing else.
std::atomic<Cause>& signalled() {
  static constinit std::atomic<Cause> cause{Cause::none};
  return cause;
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
  action.sa_handler = [](int signal) {
    signalled() = signal == SIGUSR1 ? Cause::user_signal : Cause::termination;
  };
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGUSR1, SIGTERM}) ::sigaction(signal, &action, nullptr);
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on file sizes is then a failed save, and no death
}

bool has_stop_signal() {
  return signalled() != Cause::none;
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
  Cause cause = signalled();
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
    default: return fmt::format("SIGTERM to rank {}", rank);
  }
}

}  // namespace kerf

#include "parallel/mpi/watchdog.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <future>
#include <tuple>
#include <utility>

#include "parallel/mpi/mpirun.h"
#include "parallel/mpi/patience.h"

namespace kerf {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr int kHungStatus = 1;
constexpr double kHeartbeatsASecond = 250;  // that a monitor gets from a large job

std::vector<int> choose_monitors(const World& world) {
  if (world.size() == 1) return {0};
  for (int rank = 1; rank < world.size(); ++rank) {
    if (!world.share_a_host(0, rank)) return {0, rank};
  }
  return {0, 1};
}

std::vector<std::string> gather_hosts(MPI_Comm ranks, int size) {
  if (size == 1) return {host_name()};
  using Name = std::array<char, 65>;
  Name own{};
  host_name().copy(own.data(), own.size() - 1);
  std::vector<Name> names(size);
  constexpr int kBytes = sizeof(Name);
  call_patiently(MPI_Iallgather, own.data(), kBytes, MPI_BYTE, names.data(), kBytes, MPI_BYTE, ranks);
  std::vector<std::string> hosts(size);
  std::ranges::transform(names, hosts.begin(), [](const Name& name) { return name.data(); });
  return hosts;
}

// For a pipe or a file system that may be the very thing that is stuck.
std::future<void> start_detached(std::function<void()> work) {
  std::packaged_task<void()> task(std::move(work));
  std::future<void> done = task.get_future();
  std::thread(std::move(task)).detach();
  return done;
}

}  // namespace

Watchdog::Watchdog(const World& world, MPI_Comm ranks, double timeout_seconds)
    : world_(world),
      timeout_(timeout_seconds),
      tick_(std::clamp(timeout_seconds / 20, 0.01, 0.2)),
      period_(std::min(timeout_ / 10, std::max(0.3, world.size() / kHeartbeatsASecond))),
      monitors_(choose_monitors(world)),
      hosts_(gather_hosts(ranks, world.size())),
      channel_(world.size() > 1 && mpi_allows_threads() ? std::make_unique<HeartbeatChannel>(ranks, monitors_)
                                                        : nullptr),
      heard_(std::ranges::count(monitors_, world.rank()) > 0 ? world.size() : 0),
      is_connected_(channel_ != nullptr) {
  if (channel_) messenger_ = std::thread([this] { carry_messages(); });
  watcher_ = std::thread([this] { watch(); });
}

Watchdog::~Watchdog() {
  {
    const std::lock_guard lock(mutex_);
    ends_ = true;
  }
  wake_.notify_all();
  watcher_.join();
}

void Watchdog::record_with(World::HangRecorder recorder) {
  const std::lock_guard lock(mutex_);
  recorder_ = std::move(recorder);
}

void Watchdog::hang_up() {
  {
    const std::lock_guard lock(mutex_);
    hangs_up_ = true;
  }
  wake_.notify_all();
  if (messenger_.joinable()) messenger_.join();
}

void Watchdog::fall_silent() {
  const std::lock_guard lock(mutex_);
  has_fallen_silent_ = true;
}

bool Watchdog::hears_all_ranks() {
  constexpr double kLateSeconds = 0.75;  // a heartbeat waits for a tick at each end
  const std::lock_guard lock(mutex_);
  if (has_fallen_silent_ || has_reported_ || another_has_reported_) return false;
  for (int rank = 1; rank < world_.size(); ++rank) {
    if (!is_connected_ || now_ - heard_.at(rank).at > period_ + kLateSeconds) return false;
  }
  return true;
}

void Watchdog::carry_messages() {
  double next_beat = 0;
  bool has_announced = false;
  std::unique_lock lock(mutex_);
  while (is_connected_) {
    const bool beats = now_ >= next_beat && !has_fallen_silent_;
    if (beats) next_beat = now_ + period_;
    const Heartbeat own = world_.pulse().heartbeat(now_ - own_progress_at_);
    const bool announces = has_reported_ && !std::exchange(has_announced, true);
    const bool closes = hangs_up_ && !has_reported_ && !another_has_reported_;
    lock.unlock();
    if (beats) channel_->send(own);
    if (announces) channel_->announce_report();
    const HeartbeatChannel::Received received = channel_->collect();
    const bool is_closed = closes && channel_->close();
    lock.lock();
    take(received);
    is_connected_ = !is_closed;
    if (is_connected_) wake_.wait_for(lock, Seconds(hangs_up_ || has_reported_ ? 1e-3 : tick_));
  }
  own_progress_at_ = now_;
}

void Watchdog::take(const HeartbeatChannel::Received& received) {
  for (const auto& [rank, heartbeat] : received.heartbeats) {
    heard_.at(rank) = {heartbeat, now_};
    any_progress_at_ = std::max(any_progress_at_, now_ - heartbeat.idle_seconds);
  }
  if (received.was_heard) last_heard_by_monitor_ = now_;
  if (received.hang_is_reported) another_has_reported_ = true;
}

void Watchdog::watch() {
  uint64_t progress = 0;
  std::unique_lock lock(mutex_);
  for (Stopwatch slept; !wake_.wait_for(lock, Seconds(tick_), [&] { return ends_; });) {
    now_ += std::min(std::exchange(slept, {}).seconds(), 3 * tick_);
    if (const uint64_t latest = world_.pulse().progress(); std::exchange(progress, latest) != latest)
      own_progress_at_ = any_progress_at_ = now_;
    if (another_has_reported_) {
      lock.unlock();
      std::this_thread::sleep_for(Seconds(2));  // the launcher ends this rank first, if it can reach it
      std::_Exit(kHungStatus);
    }
    if (is_own_turn()) end_job(lock);
  }
}

bool Watchdog::is_silent(int rank) const {
  return rank != world_.rank() && now_ - heard_[rank].at > timeout_ / 2;
}

// Those who could speak take turns, far enough apart for the first to silence the rest.
bool Watchdog::is_own_turn() const {
  const int rank = world_.rank();
  if (is_connected_ && !heard_.empty()) {
    const double delay = rank == 0 ? 0 : (is_silent(0) ? 0.3 : 2);
    return now_ - any_progress_at_ >= timeout_ + delay;
  }
  const double overdue = now_ - own_progress_at_ - timeout_;
  if (is_connected_)
    return std::min(overdue, now_ - last_heard_by_monitor_ - timeout_) >= 1 + 0.5 * std::min(rank - 1, 10);
  if (world_.pulse().heartbeat(0).waits != Waits::for_ranks) return overdue >= 0;
  // Only the launcher can silence the rest now. And with no channel at all, they may well be at work.
  return overdue >= 2.5 * std::min(rank, 4) + (channel_ ? 0 : timeout_);
}

std::vector<Sighting> Watchdog::sightings() const {
  const int own = world_.rank();
  std::vector<Sighting> ranks;
  for (int rank = 0; rank < world_.size(); ++rank) {
    if (rank == own) {
      ranks.push_back({rank, hosts_[rank], world_.pulse().heartbeat(now_ - own_progress_at_)});
    } else if (is_connected_ && !heard_.empty()) {
      ranks.push_back({rank, hosts_[rank], heard_[rank].last,
                       is_silent(rank) ? std::optional(now_ - heard_[rank].at) : std::nullopt});
    } else if (is_connected_ && std::ranges::count(monitors_, rank) > 0) {
      ranks.push_back({rank, hosts_[rank], std::nullopt, now_ - last_heard_by_monitor_});
    }
  }
  return ranks;
}

void Watchdog::end_job(std::unique_lock<std::mutex>& lock) {
  const std::vector<Sighting> ranks = sightings();
  const std::string message = describe_hang(ranks, timeout_);
  const World::HangRecorder recorder = recorder_;
  const bool can_abort = is_connected_;
  has_reported_ = true;
  lock.unlock();
  wake_.notify_all();

  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  const std::array writes{start_detached([line = "kerf: error: " + message + "\n"] {
                            std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
                          }),
                          start_detached([recorder, message] {
                            if (recorder) recorder(message);
                          })};
  for (const std::future<void>& written : writes) written.wait_until(deadline);
  if (!can_abort) std::_Exit(kHungStatus);
  std::this_thread::sleep_for(Seconds(0.1));  // for the announcement to leave
  if (has_lost_a_host(ranks)) force_mpirun_to_end();
  world_.abort(kHungStatus);
}

}  // namespace kerf

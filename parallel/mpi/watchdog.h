#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "parallel/hang_report.h"
#include "parallel/mpi/heartbeat_channel.h"
#include "parallel/mpi/world.h"

namespace kerf {

// Ends the job, with one message, once no rank has made progress for the timeout.
//
// Every rank sends heartbeats to two monitors: rank 0, and a backup on another host if there is one. The
// first monitor that is not itself silent speaks. Any other rank speaks only if neither has heard it for that
// long. One thread carries the messages, and another decides, since a call into MPI may hang too.
class Watchdog {
 public:
  // All ranks make it together. `ranks` is theirs, or null if there is only one.
  Watchdog(const World& world, MPI_Comm ranks, double timeout_seconds);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  void record_with(World::HangRecorder recorder);
  // Returns once all ranks have called it. From then on it makes no MPI call, and watches this rank alone.
  void hang_up();
  // For a rank that is about to abort.
  void fall_silent();
  // On a monitor.
  bool hears_all_ranks();

 private:
  struct Heard {
    std::optional<Heartbeat> last;
    double at = 0;
  };

  void carry_messages();
  void take(const HeartbeatChannel::Received& received);
  void watch();
  bool is_silent(int rank) const;
  bool is_own_turn() const;
  std::vector<Sighting> sightings() const;
  [[noreturn]] void end_job(std::unique_lock<std::mutex>& lock);

  const World& world_;
  const double timeout_;
  const double tick_;
  const double period_;  // between heartbeats
  std::vector<int> monitors_;
  std::vector<std::string> hosts_;  // by rank
  // None for one rank, or if MPI takes calls from only one thread.
  std::unique_ptr<HeartbeatChannel> channel_;

  std::mutex mutex_;  // guards all that follows, and is never held in a call into MPI
  std::condition_variable wake_;
  // Times are on a clock that stands still while this process is suspended.
  double now_ = 0;
  double own_progress_at_ = 0;
  double any_progress_at_ = 0;
  double last_heard_by_monitor_ = 0;
  std::vector<Heard> heard_;  // by rank, on a monitor
  World::HangRecorder recorder_;
  bool is_connected_ = false;
  bool hangs_up_ = false;
  bool has_reported_ = false;
  bool another_has_reported_ = false;
  bool has_fallen_silent_ = false;
  bool ends_ = false;

  std::thread messenger_;
  std::thread watcher_;
};

}  // namespace kerf

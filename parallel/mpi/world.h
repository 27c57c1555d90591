#pragma once

#include <compare>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/error.h"
#include "parallel/mpi/launcher.h"
#include "parallel/pulse.h"

namespace kerf {

class Watchdog;

// A failure that every rank knows of and throws, so that the job can print it once and end in good order.
class JobError : public Error {
 public:
  JobError(int status, const std::string& message) : Error("{}", message), status_(status) {}

  int exit_status() const override { return status_; }

 private:
  int status_;
};

// This process among the ranks of its job, and the control messages between them. Without a launcher the job
// is this process alone, and MPI is never started.
//
// Ranks are numbered host by host, whatever order the launcher dealt them in, so that neighbours share a
// host. The launcher's rank 0 stays 0.
class World {
 public:
  // Throws an InputError if the launcher is not one for this MPI.
  explicit World(const Launcher& launcher = Launcher::find(true));
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  int rank() const { return rank_; }
  int size() const { return size_; }
  int rank_on_host() const { return rank_on_host_; }
  // Any rank's number in MPI_COMM_WORLD.
  int launcher_rank(int rank) const { return places_.at(rank).launcher_rank; }
  bool share_a_host(int rank, int other) const { return places_.at(rank).host == places_.at(other).host; }
  int ranks_on_host() const;

  Pulse& pulse() const { return pulse_; }
  // Called with the report of a hang, on another thread of whichever rank makes it.
  using HangRecorder = std::function<void(const std::string&)>;
  void record_hangs_with(HangRecorder recorder) const;

  // On rank 0, from any thread: whether each rank has given a sign of life within the last second or so.
  bool hears_all_ranks() const;

  // Every rank calls the next eight at the same point.

  // From here to the end of the process, a Watchdog ends the job if it hangs. Rank 0's timeout counts.
  void watch_for_hangs(double timeout_seconds) const;
  // Rank 0's bytes.
  std::string broadcast(std::string bytes) const { return broadcast_from(0, std::move(bytes)); }
  // All ranks' bytes on rank 0, and nothing elsewhere.
  std::vector<std::string> gather(const std::string& bytes) const;
  // Joins all ranks' messages in rank order, up a binomial tree, so that none handles more than log2(ranks)
  // of them. The result is whole only on rank 0.
  template <class Message>
  Message reduce(Message own, void (*join)(Message& joined, const Message& later)) const {
    const auto take = [&](const std::string& bytes) {
      Message later;
      ensure(later.ParseFromString(bytes), "another rank's {} is unreadable", later.GetTypeName());
      join(own, later);
    };
    pass_up_tree(take, [&] { return own.SerializeAsString(); });
    return own;
  }
  // Each number becomes the greatest that any rank has in its place.
  void all_reduce_max(std::span<double> numbers) const;
  double least(double number) const;
  int64_t sum(int64_t number) const;
  // Runs `work`, which must not wait for other ranks. If it throws on any rank, all throw a JobError that has
  // the message of the lowest such rank.
  void together(const std::function<void()>& work) const;

  // For a failure outside `together`: whether every other rank comes here too within a moment. If not, this
  // one must abort.
  bool all_fail_too() const;
  // Ends every rank at once: for a failure that the others cannot be told of, as they may be waiting on this
  // one.
  [[noreturn]] void abort(int status) const;

 private:
  std::string broadcast_from(int root, std::string bytes) const;
  void pass_up_tree(const std::function<void(const std::string&)>& take,
                    const std::function<std::string()>& give) const;

  struct Channels;
  struct Place {
    int host = 0;  // named by its lowest launcher rank
    int launcher_rank = 0;

    auto operator<=>(const Place&) const = default;
  };

  bool uses_mpi_ = false;
  int rank_ = 0;
  int size_ = 1;
  int rank_on_host_ = 0;
  std::vector<Place> places_{Place{}};  // by rank
  std::unique_ptr<Channels> channels_;
  mutable Pulse pulse_;
  mutable std::unique_ptr<Watchdog> watchdog_;
};

std::string host_name();

}  // namespace kerf

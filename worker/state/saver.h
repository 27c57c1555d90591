#pragma once

#include <future>
#include <span>

#include "core/file.h"
#include "core/stopwatch.h"
#include "model/state/ownership.h"
#include "parallel/mpi/world.h"
#include "proto/report.pb.h"
#include "worker/state/parameter_store.h"

namespace kerf {

// Writes one rank's file of each checkpoint. It waits for no other rank.
class Saver {
 public:
  // Without `has_snapshot`, training waits for every save.
  Saver(const World& world, std::span<const Holding> owned, Device& device, const ParameterStore& store,
        bool is_on_host, bool has_snapshot);

  // Some time before a background save. The system then finds the snapshot's pages while training goes on,
  // which takes longer than copying into them.
  void prepare();
  // In the background, this returns once the state is copied. The save before must have been finished.
  void start(const fs::path& checkpoint, bool in_background);
  bool has_started() const { return result_.valid(); }
  bool is_writing() const;
  // Waits for the file to be on disk. A failure to write is in the report; state that is not finite is an
  // Error.
  proto::SaveReport finish();

  // For the save in progress, if any, and one more.
  double seconds_to_save() const { return (is_writing() ? 2 : 1) * latest_seconds_; }

 private:
  // The values of a holding, good until the next call.
  using Source = std::function<std::span<const float>(State, const Holding&)>;

  Source copy_to_snapshot();
  proto::SaveReport write(const fs::path& checkpoint, const Source& source) const;

  const World& world_;
  std::span<const Holding> owned_;
  Device& device_;
  const ParameterStore& store_;
  bool is_on_host_;
  DeviceMemory snapshot_;  // on the host: by state, then by holding
  Stopwatch since_start_;
  double stall_seconds_ = 0;
  double latest_seconds_ = 0;
  // Last, so that their threads end before the snapshot goes.
  std::future<void> pages_found_;
  std::future<proto::SaveReport> result_;
};

}  // namespace kerf

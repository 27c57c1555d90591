#pragma once

#include <mpi.h>

#include <utility>
#include <vector>

#include "parallel/pulse.h"

namespace kerf {

// The messages between the ranks' watchdogs, on a communicator of their own. One thread uses it, and no call
// waits for another rank.
class HeartbeatChannel {
 public:
  struct Received {
    std::vector<std::pair<int, Heartbeat>> heartbeats;  // with their ranks
    bool was_heard = false;                             // a monitor has taken one of this rank's
    bool hang_is_reported = false;
  };

  // All ranks make it together. Heartbeats go to `monitors`.
  HeartbeatChannel(MPI_Comm ranks, const std::vector<int>& monitors);

  // To each monitor that has taken the one before.
  void send(const Heartbeat& heartbeat);
  Received collect();
  // Tells every other rank that it need not speak.
  void announce_report();

  // Called again and again, between calls of `collect`, until it is true: then all ranks have come here, and
  // no message is on its way.
  bool close();

 private:
  enum class Stage : uint8_t { open, awaiting_others, draining, awaiting_drains };
  struct Outgoing {
    int monitor = 0;
    Heartbeat sent;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  MPI_Comm ranks_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
  std::vector<Outgoing> outgoing_;
  Stage stage_ = Stage::open;
  MPI_Request barrier_ = MPI_REQUEST_NULL;
};

}  // namespace kerf

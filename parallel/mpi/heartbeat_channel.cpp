#include "parallel/mpi/heartbeat_channel.h"

#include <algorithm>

#include "parallel/mpi/patience.h"

namespace kerf {
namespace {

constexpr int kHeartbeatTag = 0;
constexpr int kReportedTag = 1;
constexpr int kProbesEachCollection = 3;  // the probe that takes a message off the network does not show it

}  // namespace

HeartbeatChannel::HeartbeatChannel(MPI_Comm ranks, const std::vector<int>& monitors) {
  call_patiently(MPI_Comm_idup, ranks, &ranks_);
  MPI_Comm_rank(ranks_, &rank_);
  MPI_Comm_size(ranks_, &size_);
  for (const int monitor : monitors) {
    if (monitor != rank_) outgoing_.push_back({monitor});
  }
}

// A synchronous send ends only once it is received, which shows that the monitor's watchdog is alive.
void HeartbeatChannel::send(const Heartbeat& heartbeat) {
  if (stage_ >= Stage::draining) return;
  for (Outgoing& outgoing : outgoing_) {
    if (outgoing.request != MPI_REQUEST_NULL) continue;
    outgoing.sent = heartbeat;
    MPI_Issend(&outgoing.sent, sizeof(Heartbeat), MPI_BYTE, outgoing.monitor, kHeartbeatTag, ranks_,
               &outgoing.request);
  }
}

HeartbeatChannel::Received HeartbeatChannel::collect() {
  Received received;
  for (int misses = 0; misses < kProbesEachCollection;) {
    int found = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, ranks_, &found, &status);
    if (found == 0) {
      ++misses;
      continue;
    }
    Heartbeat heartbeat;
    MPI_Recv(&heartbeat, sizeof(Heartbeat), MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, ranks_,
             MPI_STATUS_IGNORE);
    if (status.MPI_TAG == kReportedTag) {
      received.hang_is_reported = true;
    } else {
      received.heartbeats.emplace_back(status.MPI_SOURCE, heartbeat);
    }
  }
  for (Outgoing& outgoing : outgoing_) {
    if (outgoing.request != MPI_REQUEST_NULL && has_finished(outgoing.request)) received.was_heard = true;
  }
  return received;
}

void HeartbeatChannel::announce_report() {
  for (int rank = 0; rank < size_; ++rank) {
    if (rank == rank_) continue;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(nullptr, 0, MPI_BYTE, rank, kReportedTag, ranks_, &request);
    MPI_Request_free(&request);
  }
}

// Heartbeats go on until the first barrier has ended, since a rank may hang on its way to it.
bool HeartbeatChannel::close() {
  if (stage_ == Stage::open) {
    MPI_Ibarrier(ranks_, &barrier_);
    stage_ = Stage::awaiting_others;
  }
  if (stage_ == Stage::awaiting_others && has_finished(barrier_)) stage_ = Stage::draining;
  if (stage_ == Stage::draining && std::ranges::all_of(outgoing_, [](const Outgoing& outgoing) {
        return outgoing.request == MPI_REQUEST_NULL;
      })) {
    MPI_Ibarrier(ranks_, &barrier_);
    stage_ = Stage::awaiting_drains;
  }
  return stage_ == Stage::awaiting_drains && has_finished(barrier_);
}

}  // namespace kerf

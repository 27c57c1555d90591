#pragma once

#include "parallel/mpi/world.h"
#include "proto/report.pb.h"

namespace kerf {

// Brings the ranks' accounts to rank 0: their mean with every step, and each rank's own so seldom that a step
// brings about 256 of those, however many ranks there are.
class StepAccounts {
 public:
  explicit StepAccounts(const World& world) : world_(world) {}

  // Every rank calls this after each step. It adds up their terms of its digest too.
  void add(const proto::Account& own, int64_t peak_bytes, proto::Report& report);
  // The same for the steps that are held back, if there are any.
  proto::Report flush();

 private:
  void take_held_steps(proto::Report& report);

  const World& world_;
  proto::Account held_;  // the sum of those steps
  int held_steps_ = 0;
};

}  // namespace kerf

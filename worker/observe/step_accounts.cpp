#include "worker/observe/step_accounts.h"

#include <algorithm>
#include <utility>

#include "core/range.h"
#include "proto/account.h"
#include "worker/state/checksums.h"

namespace kerf {
namespace {

constexpr int kAccountsAStep = 256;

void join_accounts(proto::Report& joined, const proto::Report& later) {
  if (later.has_accounts()) joined.mutable_accounts()->MergeFrom(later.accounts());
  if (!later.has_step()) return;
  proto::StepReport& step = *joined.mutable_step();
  add_scaled(*step.mutable_seconds(), later.step().seconds(), 1);
  if (step.has_digest()) step.set_digest(sum_of_digests(step.digest(), later.step().digest()));
  step.set_peak_bytes(std::max(step.peak_bytes(), later.step().peak_bytes()));
}

}  // namespace

void StepAccounts::take_held_steps(proto::Report& report) {
  report.mutable_accounts()->set_steps(held_steps_);
  add_scaled(*report.mutable_accounts()->add_ranks(), std::exchange(held_, {}), 1.0 / held_steps_);
  held_steps_ = 0;
}

void StepAccounts::add(const proto::Account& own, int64_t peak_bytes, proto::Report& report) {
  proto::Report part;
  add_scaled(*part.mutable_step()->mutable_seconds(), own, 1.0 / world_.size());
  part.mutable_step()->set_peak_bytes(peak_bytes);
  if (report.step().has_digest()) part.mutable_step()->set_digest(report.step().digest());
  add_scaled(held_, own, 1);
  if (++held_steps_ == ceil_div(world_.size(), kAccountsAStep)) take_held_steps(part);
  report.MergeFrom(world_.reduce(std::move(part), join_accounts));
}

proto::Report StepAccounts::flush() {
  proto::Report part;
  if (held_steps_ == 0) return part;
  take_held_steps(part);
  return world_.reduce(std::move(part), join_accounts);
}

}  // namespace kerf

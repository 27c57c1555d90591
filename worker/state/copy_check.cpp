#include "worker/state/copy_check.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/checksum.h"
#include "proto/report.pb.h"
#include "worker/state/checksums.h"

namespace kerf {
namespace {

using Version = proto::CopiesReport::Version;

struct Copy {
  Piece piece;
  std::vector<Tensor> values;
  std::string kind;  // only copies of one kind are compared
};

// What kernels read, and the states of the part that the rank updates.
std::vector<Copy> list_copies(const proto::Config& config, const Role& role, const ParameterStore& store) {
  const StateLayout& layout = store.layout();
  std::set<size_t> shared;
  for (const SharedHoldings& group : role.ownership.shared) {
    for (const Holding& holding : group.holdings) shared.insert(holding.parameter);
  }
  // Each tensor rank reduces its own gradient of such a parameter, and NCCL may order those sums differently.
  const bool may_drift = is_on_gpus(config) && !config.train().exact();
  std::vector<Copy> copies;
  for (const Holding& holding : holdings_of(layout.parameters())) {
    const Bucket& bucket = layout.buckets()[layout.bucket_of(holding)];
    const bool is_apart = may_drift && layout.parameters()[holding.parameter].placement == Placement::same;
    const std::string where = is_apart ? std::to_string(role.at.tensor_rank) : "";
    const Holding updated = layout.updated_part(holding);
    const bool has_copy = store.compute_copy() && bucket.has_compute_type;
    if (!(bucket.is_sharded && layout.shards_weights()) && (has_copy || bucket.is_sharded))
      copies.push_back({holding.piece,
                        {store.compute_weights(holding.parameter).row_slice(holding.rows)},
                        "read" + where});

    const bool is_alone = bucket.is_sharded &&
                          role.partition.copies_of(role.at, bucket.is_spread).teams() == 1 &&
                          !shared.contains(holding.parameter);
    if (updated.rows.empty() || is_alone) continue;
    Copy& states = copies.emplace_back(Copy{updated.piece, {}, "kept" + where});
    for (const State state : kAllStates) {
      if (store.keeps(state, bucket)) states.values.push_back(store.state(state, updated));
    }
    if (has_copy) states.values.push_back(store.part(store.compute_copy(), updated));
  }
  return copies;
}

proto::CopiesReport report_on(const std::vector<Copy>& copies, int rank, Device& device) {
  const Checksums checksums(device, std::ssize(copies));
  for (int64_t index = 0; index < std::ssize(copies); ++index) {
    for (const Tensor& values : copies[index].values) checksums.add(index, copies[index].piece, values);
  }
  const std::vector<uint32_t> sums = checksums.read();
  proto::CopiesReport report;
  for (size_t index = 0; index < copies.size(); ++index) {
    const auto& [tensor, slice] = copies[index].piece;
    const std::string key =
        fmt::format("{} {} {} {} {} {} {}", tensor.name, copies[index].kind, copies[index].values.size(),
                    slice.rows.begin, slice.rows.end, slice.cols.begin, slice.cols.end);
    proto::CopiesReport::Slice& entry = (*report.mutable_slices())[checksum_of(key)];
    entry.set_tensor(tensor.name);
    Version& version = *entry.add_versions();
    version.set_checksum(sums[index]);
    version.set_first_rank(rank);
    version.set_ranks(1);
  }
  return report;
}

void join_copies(proto::CopiesReport& joined, const proto::CopiesReport& later) {
  for (const auto& [key, slice] : later.slices()) {
    proto::CopiesReport::Slice& entry = (*joined.mutable_slices())[key];
    entry.set_tensor(slice.tensor());
    auto& known = *entry.mutable_versions();
    for (const Version& version : slice.versions()) {
      const auto same = std::find_if(known.begin(), known.end(), [&](const Version& each) {
        return each.checksum() == version.checksum();
      });
      if (same == known.end()) {
        *known.Add() = version;
      } else {
        same->set_ranks(same->ranks() + version.ranks());
      }
    }
  }
}

struct Mismatch {
  std::set<std::string> tensors;
  std::set<int> outvoted;
  std::set<int> tied;  // with no majority to tell which is right
};

Mismatch find_mismatch(const proto::CopiesReport& report) {
  Mismatch mismatch;
  for (const auto& [key, slice] : report.slices()) {
    if (slice.versions_size() == 1) continue;
    mismatch.tensors.insert(slice.tensor());
    std::vector<Version> versions(slice.versions().begin(), slice.versions().end());
    std::ranges::sort(versions, std::greater{}, &Version::ranks);
    const bool has_majority = versions[0].ranks() > versions[1].ranks();
    for (const Version& version : std::span(versions).subspan(has_majority ? 1 : 0))
      (has_majority ? mismatch.outvoted : mismatch.tied).insert(version.first_rank());
  }
  return mismatch;
}

std::string describe_mismatch(const Mismatch& mismatch, const std::vector<std::string>& hosts) {
  constexpr size_t kMostNamed = 8;
  std::vector<std::string> named;
  for (const int rank : mismatch.outvoted.empty() ? mismatch.tied : mismatch.outvoted) {
    if (named.size() < kMostNamed) named.push_back(fmt::format("rank {} on {}", rank, hosts.at(rank)));
  }
  const auto others = std::ssize(mismatch.tensors) - 1;
  return fmt::format(
      "copies of {}{} have other bits on {}{}", *mismatch.tensors.begin(),
      others > 0 ? " and " + counted(others, "more tensor") : "", fmt::join(named, " and "),
      mismatch.outvoted.empty() ? ", and no majority tells which is right" : " than on most ranks");
}

}  // namespace

std::string find_unequal_copies(const proto::Config& config, const World& world, const Role& role,
                                Device& device, const ParameterStore& store) {
  if (world.size() == 1) return "";
  const proto::CopiesReport all =
      world.reduce(report_on(list_copies(config, role, store), world.rank(), device), join_copies);
  const Mismatch mismatch = world.rank() == 0 ? find_mismatch(all) : Mismatch();
  if (world.broadcast(mismatch.tensors.empty() ? "" : "unequal").empty()) return "";
  const std::vector<std::string> hosts = world.gather(host_name());
  return world.broadcast(world.rank() == 0 ? describe_mismatch(mismatch, hosts) : "");
}

}  // namespace kerf

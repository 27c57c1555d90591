#include "worker/probe/throughput_fit.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/error.h"

namespace kerf {
namespace {

// The unknowns, in seconds: a launch, then a FLOP and a byte of each kind.
constexpr size_t kKinds = 3;
using Unknowns = std::array<double, 1 + 2 * kKinds>;
constexpr size_t kLaunchTerm = 0;

size_t flop_term(KernelKind kind) {
  return 1 + 2 * static_cast<size_t>(kind);
}

size_t byte_term(KernelKind kind) {
  return flop_term(kind) + 1;
}

// Brings each row's dot product with the unknowns close to 1, by exact steps along one unknown at a time.
Unknowns least_squares_above(const std::vector<Unknowns>& rows, const Unknowns& least) {
  constexpr int kSweeps = 2000;
  Unknowns found = least;
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    for (size_t term = 0; term < found.size(); ++term) {
      double slope = 0;
      double curvature = 0;
      for (const Unknowns& row : rows) {
        slope += row[term] * (1 - std::inner_product(row.begin(), row.end(), found.begin(), 0.0));
        curvature += row[term] * row[term];
      }
      if (curvature > 0) found[term] = std::max(least[term], found[term] + slope / curvature);
    }
  }
  return found;
}

}  // namespace

proto::KernelThroughput fit_throughput(std::span<const KernelTiming> timings) {
  std::vector<Unknowns> rows;
  Unknowns least{};
  for (const auto& [kind, kernels, cost, seconds] : timings) {
    if (seconds <= 0) continue;  // below the clock's resolution
    Unknowns& row = rows.emplace_back();
    row[kLaunchTerm] = kernels / seconds;
    row[flop_term(kind)] = cost.flops / seconds;
    row[byte_term(kind)] = cost.bytes / seconds;
    const size_t main = cost.flops > 0 ? flop_term(kind) : byte_term(kind);
    if (least[main] == 0 || 0.5 / row[main] < least[main]) least[main] = 0.5 / row[main];
  }
  const Unknowns found = least_squares_above(rows, least);

  proto::KernelThroughput throughput;
  throughput.set_launch_seconds(found[kLaunchTerm]);
  for (const auto& [kind, of_kind] : {std::pair{KernelKind::matmul, throughput.mutable_product()},
                                      {KernelKind::attention, throughput.mutable_attention()},
                                      {KernelKind::elementwise, throughput.mutable_elementwise()}}) {
    if (found[flop_term(kind)] > 0) of_kind->set_flops_per_second(1 / found[flop_term(kind)]);
    if (found[byte_term(kind)] > 0) of_kind->set_bytes_per_second(1 / found[byte_term(kind)]);
  }
  return throughput;
}

void slow_down(proto::KernelThroughput& throughput, double factor) {
  throughput.set_launch_seconds(throughput.launch_seconds() * factor);
  for (proto::Rate* of_kind : {throughput.mutable_product(), throughput.mutable_attention(),
                               throughput.mutable_elementwise(), throughput.mutable_update()}) {
    if (of_kind->has_flops_per_second()) of_kind->set_flops_per_second(of_kind->flops_per_second() / factor);
    if (of_kind->has_bytes_per_second()) of_kind->set_bytes_per_second(of_kind->bytes_per_second() / factor);
  }
}

}  // namespace kerf

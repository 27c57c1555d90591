#include "coordinator/planner/speeds.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "coordinator/planner/known_clusters.h"
#include "coordinator/setup/cores.h"
#include "core/median.h"
#include "core/units.h"
#include "model/stage.h"

namespace kerf {
namespace {

// Less than this may be noise in a probe of a second or two.
constexpr double kSlowFactor = 1.4;

double per(double amount, double rate) {
  return rate > 0 ? amount / rate : 0;
}

double seconds_at(const proto::Rate& rate, const Cost& cost) {
  return per(cost.flops, rate.flops_per_second()) + per(cost.bytes, rate.bytes_per_second());
}

// What a FLOP takes, in a mix like a layer's.
double pace_of(const proto::KernelThroughput& throughput, bool on_gpus) {
  const double bytes = on_gpus ? 1e-3 : 1e-2;
  return seconds_at(throughput.product(), {1, bytes}) + seconds_at(throughput.elementwise(), {0, bytes});
}

// Adds `weight` times the time that `term` takes for anything.
void add_time(proto::KernelThroughput& total, const proto::KernelThroughput& term, double weight) {
  const auto add = [&](proto::Rate& sum, const proto::Rate& rate) {
    sum.set_flops_per_second(per(1, per(1, sum.flops_per_second()) + per(weight, rate.flops_per_second())));
    sum.set_bytes_per_second(per(1, per(1, sum.bytes_per_second()) + per(weight, rate.bytes_per_second())));
  };
  add(*total.mutable_product(), term.product());
  add(*total.mutable_attention(), term.attention());
  add(*total.mutable_elementwise(), term.elementwise());
  add(*total.mutable_update(), term.update());
  total.set_launch_seconds(total.launch_seconds() + weight * term.launch_seconds());
}

// A host's ranks with as many threads differ only by what else ran during the probe.
void average_like_ranks(const proto::Cluster& cluster, const std::vector<int>& threads,
                        std::vector<double>& paces) {
  std::map<std::pair<std::string, int>, std::vector<int>> groups;
  for (int rank = 0; rank < cluster.ranks_size(); ++rank)
    groups[{cluster.ranks(rank).host(), threads[rank]}].push_back(rank);
  for (const auto& [kind, ranks] : groups) {
    double sum = 0;
    for (const int rank : ranks) sum += paces[rank];
    for (const int rank : ranks) paces[rank] = sum / static_cast<double>(ranks.size());
  }
}

// Ranks wait for each other, so they go at the pace of the slower ones: a standard deviation above the mean,
// which of two is the slower.
double lock_step_factor(const std::vector<double>& paces) {
  const auto count = static_cast<double>(paces.size());
  const double mean = std::accumulate(paces.begin(), paces.end(), 0.0) / count;
  double squares = 0;
  for (const double pace : paces) squares += (pace / mean - 1) * (pace / mean - 1);
  return 1 + std::sqrt(squares / count);
}

// A few ranks' probes may well be disturbed in a large job, and those then show as slow hosts.
bool has_unsteady_probe(const proto::Cluster& cluster) {
  const auto is_unsteady = [](const proto::RankResources& rank) { return rank.rates().unsteady(); };
  return 2 * std::count_if(cluster.ranks().begin(), cluster.ranks().end(), is_unsteady) >=
         cluster.ranks_size();
}

bool has_throughput_for(const proto::Config& config, const proto::Cluster& cluster) {
  const auto& ranks = cluster.ranks();
  const bool in_bfloat16 = cluster.dtype() == proto::PRECISION_BFLOAT16;
  return !has_unsteady_probe(cluster) && (cluster.device() == proto::DEVICE_CUDA) == is_on_gpus(config) &&
         in_bfloat16 == (compute_type(config) == DType::bfloat16) &&
         std::all_of(ranks.begin(), ranks.end(),
                     [](const auto& rank) { return rank.rates().product().has_flops_per_second(); });
}

// Either of a link's two bandwidths stands in for the other.
proto::Link completed(const proto::Link& given, proto::Link link) {
  if (given.has_bytes_per_second()) link.set_collective_bytes_per_second(given.bytes_per_second());
  if (given.has_collective_bytes_per_second()) link.set_bytes_per_second(given.collective_bytes_per_second());
  link.MergeFrom(given);
  return link;
}

std::string describe_source(const proto::Config& config, const proto::Cluster& cluster, bool has_throughput) {
  if (!has_throughput) {
    return fmt::format("nominal speeds{}{}", is_on_gpus(config) ? ", those of dgx-h100" : " for a CPU",
                       has_unsteady_probe(cluster)
                           ? ", as the probe kept disagreeing with itself; is the machine busy?"
                           : "");
  }
  if (built_in_cluster(cluster.name(), cluster.dtype()))
    return fmt::format("NVIDIA's data sheets for {}, at assumed efficiencies", cluster.name());
  if (!cluster.measured()) return fmt::format("the speeds given for {}", cluster.name());
  if (cluster.has_original_ranks())
    return fmt::format("speeds from {}, extended to {}", counted(cluster.original_ranks(), "rank"),
                       cluster.ranks_size());
  int passes = 0;
  for (const proto::RankResources& rank : cluster.ranks()) passes = std::max(passes, rank.rates().passes());
  return passes > 2 ? fmt::format("kernels and links as probed, in {} passes as the first disagreed", passes)
                    : "kernels and links as probed";
}

}  // namespace

double Speeds::seconds_for(KernelKind kind, const Cost& cost) const {
  const std::array by_kind{&throughput.product(), &throughput.attention(), &throughput.elementwise()};
  return throughput.launch_seconds() + seconds_at(*by_kind.at(static_cast<size_t>(kind)), cost);
}

double Speeds::seconds_to_update(double bytes) const {
  return seconds_at(throughput.update(), {.bytes = bytes});
}

std::vector<int> threads_of(const proto::Config& config, const proto::Cluster& cluster) {
  if (!config.train().has_threads()) return share_cores(cluster);
  return std::vector(cluster.ranks_size(), config.train().threads());
}

Speeds speeds_of(const proto::Config& config, const proto::Cluster& cluster) {
  const bool on_gpus = is_on_gpus(config);
  const bool has_throughput = has_throughput_for(config, cluster);
  const proto::Cluster nominal = nominal_cluster(config.train().device(), config.train().dtype());
  const std::vector<int> threads = threads_of(config, cluster);
  const auto throughput_of = [&](int rank) -> const auto& {
    return has_throughput ? cluster.ranks(rank).rates() : nominal.ranks(0).rates();
  };
  const auto stretch_of = [&](int rank) {
    return on_gpus || !throughput_of(rank).has_threads()
               ? 1
               : throughput_of(rank).threads() / static_cast<double>(threads[rank]);
  };

  Speeds speeds;
  speeds.on_gpus = on_gpus;
  speeds.has_cudnn = on_gpus && !config.train().exact() && compute_type(config) == DType::bfloat16 &&
                     config.train().attention() != proto::ATTENTION_KERNEL_KERF;
  if (config.parallel().transport() == proto::TRANSPORT_NCCL)
    speeds.shared_sms = cluster.ranks(0).gpu().sm_count();
  bool is_stretched = false;
  bool shares_hosts = false;
  for (int rank = 0; rank < cluster.ranks_size(); ++rank) {
    speeds.slowness.push_back(stretch_of(rank) * pace_of(throughput_of(rank), on_gpus));
    is_stretched = is_stretched || stretch_of(rank) != 1;
    shares_hosts = shares_hosts || (rank > 0 && cluster.ranks(rank).host() == cluster.ranks(rank - 1).host());
  }
  const std::vector<double> own_paces = speeds.slowness;
  if (!on_gpus) average_like_ranks(cluster, threads, speeds.slowness);
  const double median = median_of(speeds.slowness, Middle::lower);
  std::vector<double> usual_paces;
  for (int rank = 0; rank < cluster.ranks_size(); ++rank) {
    double& slowness = speeds.slowness[rank];
    slowness = slowness > kSlowFactor * median ? slowness / median : 1;
    if (slowness == 1) usual_paces.push_back(own_paces[rank]);
  }
  const double weight = lock_step_factor(usual_paces) / static_cast<double>(usual_paces.size());
  for (int rank = 0; rank < cluster.ranks_size(); ++rank) {
    if (speeds.slowness[rank] == 1)
      add_time(speeds.throughput, throughput_of(rank), weight * stretch_of(rank));
  }

  const bool has_inside = has_throughput && cluster.has_inside_hosts();
  const bool has_between = has_throughput && cluster.has_between_hosts();
  speeds.inside_hosts =
      completed(has_inside ? cluster.inside_hosts() : proto::Link(), nominal.inside_hosts());
  speeds.between_hosts =
      completed(has_between ? cluster.between_hosts() : proto::Link(), nominal.between_hosts());
  std::vector<std::string> caveats;
  if (is_stretched) caveats.emplace_back("scaled to the threads");
  if (shares_hosts && !has_inside) caveats.emplace_back("with a nominal link inside hosts");
  if (cluster.ranks(0).host() != cluster.ranks().rbegin()->host() && !has_between)
    caveats.emplace_back("with a nominal link between hosts");
  speeds.measured = has_throughput && cluster.measured() && !cluster.has_original_ranks() && caveats.empty();
  if (!has_throughput) caveats.clear();
  caveats.insert(caveats.begin(), describe_source(config, cluster, has_throughput));
  speeds.basis = fmt::format("{}measured: {}", speeds.measured ? "" : "not ", fmt::join(caveats, ", "));
  return speeds;
}

proto::Cluster without_speeds(proto::Cluster cluster) {
  for (proto::RankResources& rank : *cluster.mutable_ranks()) rank.clear_rates();
  return cluster;
}

proto::Cluster slowed(const proto::Config& config, proto::Cluster cluster, Slowdown slowdown) {
  const Speeds speeds = speeds_of(config, cluster);
  cluster.set_device(is_on_gpus(config) ? proto::DEVICE_CUDA : proto::DEVICE_CPU);
  cluster.set_dtype(compute_type(config) == DType::bfloat16 ? proto::PRECISION_BFLOAT16
                                                            : proto::PRECISION_FLOAT32);
  for (int rank = 0; rank < cluster.ranks_size(); ++rank) {
    proto::KernelThroughput& throughput = *cluster.mutable_ranks(rank)->mutable_rates() = {};
    add_time(throughput, speeds.throughput, slowdown.kernels * speeds.slowness[rank]);
  }
  for (proto::Link* link : {&(*cluster.mutable_inside_hosts() = speeds.inside_hosts),
                            &(*cluster.mutable_between_hosts() = speeds.between_hosts)}) {
    link->set_latency_seconds(link->latency_seconds() * slowdown.links);
    link->set_bytes_per_second(link->bytes_per_second() / slowdown.links);
    link->set_collective_bytes_per_second(link->collective_bytes_per_second() / slowdown.links);
  }
  return cluster;
}

std::vector<std::string> slow_host_notes(const proto::Config& config, const proto::Cluster& cluster) {
  if (!cluster.measured() || !has_throughput_for(config, cluster)) return {};
  constexpr size_t kMostNamed = 8;
  const std::vector<double> slowness = speeds_of(config, cluster).slowness;
  std::vector<std::string> notes;
  std::set<std::string> hosts;
  const int probed = cluster.has_original_ranks() ? cluster.original_ranks() : cluster.ranks_size();
  for (int rank = 0; rank < std::min(probed, cluster.ranks_size()); ++rank) {
    const std::string& host = cluster.ranks(rank).host();
    if (slowness[rank] == 1 || !hosts.insert(host).second || hosts.size() > kMostNamed) continue;
    notes.push_back(
        fmt::format("{} is slow: its rank {} took {:.1f} times as long as the median in the probe", host,
                    rank, slowness[rank]));
  }
  if (hosts.size() > kMostNamed) notes.push_back(fmt::format("{} hosts are slow in all", hosts.size()));
  return notes;
}

}  // namespace kerf

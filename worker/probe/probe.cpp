#include "worker/probe/probe.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <future>
#include <set>

#include "model/stage.h"
#include "worker/backend/gpu_plugin.h"
#include "worker/kernels/cpu/cpu_device.h"
#include "worker/kernels/cpu/processor.h"
#include "worker/kernels/cpu/resident_memory.h"
#include "worker/probe/control_groups.h"
#include "worker/probe/kernel_throughput.h"
#include "worker/probe/links.h"
#include "worker/probe/throughput_fit.h"

namespace kerf {
namespace {

void probe_gpu(int rank_on_host, proto::RankResources& resources) {
  try {
    const GpuInfo found = load_gpu_plugin().find(rank_on_host);
    proto::Gpu& gpu = *resources.mutable_gpu();
    gpu.set_name(found.name);
    gpu.set_id(found.id);
    gpu.set_memory_bytes(found.memory_bytes);
    gpu.set_free_bytes(found.free_bytes);
    gpu.set_sm_count(found.sm_count);
    if (found.why_no_nccl) gpu.set_why_no_nccl(*found.why_no_nccl);
  } catch (const Error& reason) {
    resources.set_why_no_gpu(reason.what());
    if (const auto sign = sign_of_gpu()) resources.set_gpu_expected(*sign);
  }
}

// `sharers` probe the host at once. They may be on one card too, so a GPU's share is cut in the same way.
KernelProbe kernel_probe(const proto::Config& config, int threads, const proto::RankResources& own,
                         int sharers) {
  const bool on_gpu = is_on_gpus(config);
  const int64_t memory =
      on_gpu ? own.gpu().free_bytes() / std::max(4, sharers + 1) : own.host_memory_bytes() / 4 / sharers;
  return {on_gpu, compute_type(config), threads, memory};
}

void mark_as_measured(const proto::Config& config, proto::Cluster& cluster) {
  cluster.set_measured(true);
  cluster.set_device(config.train().device());
  cluster.set_dtype(config.train().dtype());
}

proto::KernelThroughput time_kernels_together(const World& world, Device& device, const KernelProbe& probe,
                                              double scale) {
  std::unique_ptr<KernelTimer> timer;
  world.together([&] { timer = std::make_unique<KernelTimer>(device, probe, scale); });
  while (world.least(timer->is_done() ? 1 : 0) == 0) world.together([&] { timer->run_pass(); });
  return timer->throughput();
}

// The results of `work` on that many threads at once, each with a device of its own.
template <class Work>
auto on_own_devices(int count, const proto::Config& config, int threads, const Work& work) {
  using Result = std::invoke_result_t<Work, Device&>;
  std::vector<std::future<Result>> running(count);
  for (auto& result : running) {
    result = std::async(std::launch::async, [&] {
      const std::unique_ptr<Device> device =
          is_on_gpus(config) ? open_gpu(config, 0) : make_cpu_device(threads, /*gives_way=*/true);
      return work(*device);
    });
  }
  std::vector<Result> results(count);
  std::ranges::transform(running, results.begin(), [](auto& result) { return result.get(); });
  return results;
}

// How many of the ranks can work at full speed at once; it may be a fraction.
double room_for_ranks(const proto::Job& job, const proto::Cluster& cluster) {
  if (is_on_gpus(job.config())) {
    std::set<std::string> cards;
    for (const proto::RankResources& rank : cluster.ranks()) cards.insert(rank.gpu().id());
    return static_cast<double>(cards.size());
  }
  const proto::RankResources& host = cluster.ranks(0);
  const double cpus = std::max(1, host.cpus_size());
  return (host.has_host_cpu_quota() ? std::min(cpus, host.host_cpu_quota()) : cpus) / job.plan().threads(0);
}

}  // namespace

proto::RankResources probe_resources(int rank_on_host, bool look_for_gpu) {
  proto::RankResources resources;
  if (look_for_gpu) probe_gpu(rank_on_host, resources);
  resources.set_host(host_name());
  if (!cpu_has_bfloat16()) resources.set_lacks_bfloat16(true);
  resources.set_instruction_set(cpu::best_instruction_set());
  resources.set_host_cpus(static_cast<int>(::sysconf(_SC_NPROCESSORS_ONLN)));
  const int64_t memory = int64_t{::sysconf(_SC_PHYS_PAGES)} * ::sysconf(_SC_PAGESIZE);
  const GroupLimits limits = control_group_limits();
  resources.set_host_memory_bytes(std::min(memory, limits.memory_bytes.value_or(memory)));
  if (limits.cpus) resources.set_host_cpu_quota(*limits.cpus);
  std::array<cpu_set_t, 8> allowed{};  // one set has room for only 1,024
  if (::sched_getaffinity(0, sizeof(allowed), allowed.data()) == 0) {
    for (int cpu = 0; cpu < std::ssize(allowed) * CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET_S(cpu, sizeof(allowed), allowed.data())) resources.add_cpus(cpu);
    }
  }
  return resources;
}

proto::Cluster resources_of_this_machine(int ranks, bool look_for_gpu) {
  // Ranks take the cards in turn, so they repeat once the first card comes again.
  proto::Cluster cluster;
  for (int rank = 0; rank < ranks; ++rank) {
    proto::RankResources found = probe_resources(rank, look_for_gpu);
    if (rank > 0 && found.gpu().id() == cluster.ranks(0).gpu().id()) break;
    *cluster.add_ranks() = std::move(found);
  }
  for (int rank = 0; cluster.ranks_size() < ranks; ++rank) *cluster.add_ranks() = cluster.ranks(rank);
  return cluster;
}

void measure_cluster(const World& world, const proto::Job& job, proto::Cluster& cluster) {
  const Pulse::Task task(world.pulse(), "measuring the hardware");
  const proto::RankResources own = probe_resources(world.rank_on_host(), is_on_gpus(job.config()));
  const KernelProbe probe =
      kernel_probe(job.config(), job.plan().threads(world.rank()), own, world.ranks_on_host());
  proto::KernelThroughput throughput;
  with_backend(job, world, [&](const Backend& backend) {
    double scale = 0;
    world.together([&] { scale = choose_reference_scale(backend.device(), probe); });
    scale = world.least(scale);
    throughput = time_kernels_together(world, backend.device(), probe, scale);
    measure_links(world, backend, job.config(), probe.memory_bytes, cluster);
  });
  int rank = 0;
  for (const std::string& found : world.gather(throughput.SerializeAsString()))
    ensure(cluster.mutable_ranks(rank++)->mutable_rates()->ParseFromString(found),
           "a rank's throughput is unreadable");
  mark_as_measured(job.config(), cluster);
  forget_peak_resident_bytes();
}

void measure_this_machine(const proto::Job& job, proto::Cluster& cluster) {
  constexpr int kMostLinkThreads = 8;
  const proto::Config& config = job.config();
  if (config.train().has_instruction_set()) cpu::limit_instruction_set(config.train().instruction_set());
  const int ranks = cluster.ranks_size();
  const int threads = job.plan().threads(0);
  const double room = room_for_ranks(job, cluster);
  // Ranks beyond those that fill the machine only take turns with them.
  const auto slowdown_from = [&](int tried) {
    return std::max(1.0, ranks / room) / std::max(1.0, tried / room);
  };

  const int workers = is_on_gpus(config) ? 1 : std::min(ranks, static_cast<int>(std::ceil(room)));
  const KernelProbe probe = kernel_probe(config, threads, cluster.ranks(0), workers);
  const double scale = std::ranges::min(on_own_devices(
      workers, config, threads, [&](Device& device) { return choose_reference_scale(device, probe); }));
  std::vector<proto::KernelThroughput> found = on_own_devices(workers, config, threads, [&](Device& device) {
    KernelTimer timer(device, probe, scale);
    while (!timer.is_done()) timer.run_pass();
    return timer.throughput();
  });
  std::ranges::sort(found, {},
                    [](const auto& throughput) { return throughput.product().flops_per_second(); });
  proto::KernelThroughput& typical = found[found.size() / 2];
  slow_down(typical, slowdown_from(workers));
  for (proto::RankResources& rank : *cluster.mutable_ranks()) *rank.mutable_rates() = typical;

  if (ranks > 1 && !is_on_gpus(config)) {
    const int members = std::min(ranks, kMostLinkThreads);
    proto::Link& link = *cluster.mutable_inside_hosts() = measure_link_between_threads(members);
    link.set_latency_seconds(link.latency_seconds() * slowdown_from(members));
    link.set_bytes_per_second(link.bytes_per_second() / slowdown_from(members));
    link.set_collective_bytes_per_second(link.collective_bytes_per_second() / slowdown_from(members));
  }
  mark_as_measured(config, cluster);
}

}  // namespace kerf

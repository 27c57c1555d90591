#include "worker/probe/links.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <thread>

#include "model/stage.h"
#include "parallel/mpi/route.h"
#include "parallel/nccl_terms.h"
#include "worker/kernels/cpu/cpu_device.h"
#include "worker/probe/timed_work.h"

namespace kerf {
namespace {

constexpr int64_t kUnitBytes = 16 << 10;
constexpr int64_t kLargestCpuMessage = 8 << 20;
constexpr int64_t kLargestGpuMessage = 256 << 20;
constexpr double kLatencySeconds = 0.05;
// The rules for busy_share. MPI's bytes go through the rank's own core, which all-reduces about this many a
// second over TCP.
constexpr double kCoreBytesPerSecond = 0.8e9;

// Of an all-reduce's bytes, what each member sends.
double sent_share(int64_t members) {
  return 2 * static_cast<double>(members - 1) / static_cast<double>(members);
}

// Calls `exchange` with the bytes of each message that the units make. All sizes are powers of two.
void in_messages(int64_t units, int64_t largest, const auto& exchange) {
  const int64_t bytes = std::min(units * kUnitBytes, largest);
  for (int64_t done = 0; done < units * kUnitBytes; done += bytes) exchange(bytes);
}

std::vector<Range> hosts_of(const World& world) {
  std::vector<Range> hosts;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (rank == 0 || !world.share_a_host(rank, rank - 1)) hosts.push_back({rank, rank});
    ++hosts.back().end;
  }
  return hosts;
}

int64_t host_index(std::span<const Range> hosts, int rank) {
  return std::ranges::upper_bound(hosts, int64_t{rank}, {}, &Range::end) - hosts.begin();
}

LinkPartners partners_inside(Range host) {
  LinkPartners partners{.ranks = std::vector<int>(host.size())};
  std::iota(partners.ranks.begin(), partners.ranks.end(), static_cast<int>(host.begin));
  return partners;
}

// Neighbours in the group send to each other, one way at a time, so this ends even if every send blocks. A
// rank with no partner only takes part in the agreements.
proto::Link time_link(const World& world, const Backend& backend, const LinkPartners& partners,
                      const Tensor& buffer) {
  Transport& transport = backend.transport();
  const Group group = transport.join(partners.ranks, Traffic::collectives);
  const Group neighbours = transport.join(partners.ranks, Traffic::transfers);
  const auto member =
      static_cast<int>(std::ranges::find(partners.ranks, world.rank()) - partners.ranks.begin());
  const int64_t members = std::ssize(partners.ranks);
  const auto first = [&](int64_t bytes) { return buffer.col_slice({0, bytes / size_of(buffer.dtype)}); };
  const auto transfer = [&](int sender, int64_t bytes) {
    const int peer = member ^ 1;
    if (peer >= members) return;
    transport.wait(member % 2 == sender ? transport.start_send(neighbours, peer, first(bytes))
                                        : transport.start_receive(neighbours, peer, first(bytes)));
  };
  const auto time = [&](TimedWork timed, const auto& issue) {
    timed.agree = [&](std::span<double> numbers) { world.all_reduce_max(numbers); };
    timed.work = [&](int64_t units) {
      issue(units);
      float word = 0;
      backend.device().download(first(sizeof(word)), &word);
    };
    return seconds_per_unit(timed);
  };

  proto::Link link;
  link.set_latency_seconds(time({.weight = 0.5, .seconds = kLatencySeconds}, [&](int64_t trips) {
    for (int64_t leg = 0; leg < 2 * trips; ++leg) transfer(static_cast<int>(leg % 2), sizeof(float));
  }));
  const auto bytes_per_second = [&](double weight, const auto& exchange) {
    TimedWork timed{.weight = weight * partners.crowding};
    timed.least_sample_seconds = std::max(timed.least_sample_seconds, 10 * link.latency_seconds());
    return kUnitBytes / time(timed, [&](int64_t units) { in_messages(units, buffer.bytes(), exchange); });
  };
  link.set_bytes_per_second(bytes_per_second(1, [&](int64_t bytes) { transfer(0, bytes); }));
  link.set_collective_bytes_per_second(bytes_per_second(
      members > 1 ? 1 / sent_share(members) : 0,
      [&](int64_t bytes) { transport.wait(transport.start_all_reduce(group, first(bytes), first(bytes))); }));
  return link;
}

}  // namespace

LinkPartners partners_between_hosts(std::span<const Range> hosts, int rank) {
  const int64_t own = host_index(hosts, rank);
  const int64_t local_rank = rank - hosts[own].begin;
  const int64_t half = std::ssize(hosts) / 2;
  LinkPartners partners;
  std::vector<double> sizes;
  for (int64_t host = own % half; host < std::ssize(hosts); host += half) {
    if (local_rank < hosts[host].size())
      partners.ranks.push_back(static_cast<int>(hosts[host].begin + local_rank));
    sizes.push_back(static_cast<double>(hosts[host].size()));
  }
  std::ranges::sort(sizes, std::greater());
  partners.crowding = sizes[0] / sizes[1];
  return partners;
}

void measure_links(const World& world, const Backend& backend, const proto::Config& config,
                   int64_t memory_bytes, proto::Cluster& cluster) {
  if (world.size() == 1) return;
  const int64_t largest = is_on_gpus(config) ? kLargestGpuMessage : kLargestCpuMessage;
  const auto allowed =
      static_cast<uint64_t>(world.least(static_cast<double>(std::clamp(memory_bytes, kUnitBytes, largest))));
  const auto bytes = static_cast<int64_t>(std::bit_floor(allowed));
  DeviceMemory memory;
  world.together([&] { memory = backend.device().allocate(bytes); });
  const Tensor buffer = Tensor::dense(memory.get(), DType::float32, 1, bytes / size_of(DType::float32));
  backend.device().zero(buffer);  // untouched pages would all be one page

  const bool over_nccl = config.parallel().transport() == proto::TRANSPORT_NCCL;
  const std::vector<Range> hosts = hosts_of(world);
  if (std::ssize(hosts) < world.size()) {
    proto::Link& link = *cluster.mutable_inside_hosts();
    link = time_link(world, backend, partners_inside(hosts[host_index(hosts, world.rank())]), buffer);
    link.set_busy_share(over_nccl ? kNcclBusyShare : 1);
  }
  if (hosts.size() > 1) {
    proto::Link& link = *cluster.mutable_between_hosts();
    link = time_link(world, backend, partners_between_hosts(hosts, world.rank()), buffer);
    link.set_busy_share(over_nccl ? kNcclBusyShare
                                  : std::min(1.0, link.collective_bytes_per_second() / kCoreBytesPerSecond));
  }
}

proto::Link measure_link_between_threads(int members) {
  const std::unique_ptr<Device> device = make_cpu_device(1);
  const DeviceMemory buffers = device->allocate(members * kLargestCpuMessage);
  const std::vector<std::unique_ptr<Route>> routes = open_window_between_threads(members);
  const auto all_reduce = [&](int member, int64_t bytes) {
    std::byte* data = buffers.get() + member * kLargestCpuMessage;
    Unfinished unfinished = 0;
    routes[member]->start(
        std::make_shared<const Collective>(Collective::all_reduce(
            DType::float32, data, data, bytes / size_of(DType::float32), {member, members})),
        unfinished);
    while (unfinished > 0) {  // NOLINT(bugprone-infinite-loop): the route counts it down
      if (!routes[member]->advance()) std::this_thread::yield();
    }
  };
  const auto time = [&](TimedWork timed, const auto& work) {
    timed.work = [&](int64_t units) {
      std::vector<std::jthread> others;
      for (int member = 1; member < members; ++member) others.emplace_back(work, member, units);
      work(0, units);
    };
    return seconds_per_unit(timed);
  };

  proto::Link link;
  const auto hops = static_cast<double>(std::bit_width(static_cast<unsigned>(members - 1)));
  link.set_latency_seconds(
      time({.weight = 1 / hops, .seconds = kLatencySeconds}, [&](int member, int64_t count) {
        for (int64_t done = 0; done < count; ++done) all_reduce(member, sizeof(float));
      }));
  link.set_collective_bytes_per_second(
      kUnitBytes / time({.weight = 1 / sent_share(members)}, [&](int member, int64_t units) {
        in_messages(units, kLargestCpuMessage, [&](int64_t bytes) { all_reduce(member, bytes); });
      }));
  // MPI copies a large message once, and the window each byte twice.
  link.set_bytes_per_second(2 * link.collective_bytes_per_second());
  link.set_busy_share(1);
  return link;
}

}  // namespace kerf

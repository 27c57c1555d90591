#include "worker/probe/probe.h"

#include "cli/exchange.h"
#include "coordinator/planner/cluster_file.h"
#include "tests/support/configs.h"
#include "tests/support/runs.h"
#include "worker/kernels/cpu/cpu_device.h"
#include "worker/kernels/cpu/resident_memory.h"
#include "worker/probe/agreeing_passes.h"
#include "worker/probe/control_groups.h"
#include "worker/probe/kernel_throughput.h"
#include "worker/probe/links.h"
#include "worker/probe/throughput_fit.h"
#include "worker/probe/timed_work.h"

namespace kerf::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Gt;
using testing::Lt;

TEST(ControlGroups, Version2TakesTheLeastLimitOfTheGroupAndItsAncestors) {
  const Scratch root;
  root.write("proc/self/cgroup", "0::/slurm/job_7/step_0\n");
  root.write("proc/self/mountinfo",
             "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
             "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
  root.write("sys/fs/cgroup/slurm/memory.max", "9000\n");
  root.write("sys/fs/cgroup/slurm/job_7/memory.max", "5000\n");
  root.write("sys/fs/cgroup/slurm/job_7/cpu.max", "250000 100000\n");
  root.write("sys/fs/cgroup/slurm/job_7/step_0/memory.max", "max\n");
  root.write("sys/fs/cgroup/slurm/job_7/step_0/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/slurm/job_8/memory.max", "10\n");
  const GroupLimits limits = control_group_limits(root.path());
  EXPECT_EQ(limits.memory_bytes, 5000);
  EXPECT_EQ(limits.cpus, 2.5);
}

TEST(ControlGroups, Version1FindsEachControllersGroupUnderAContainersMount) {
  const Scratch root;
  root.write("proc/self/cgroup",
             "5:cpuset:/other\n4:memory:/docker/a:b/inner\n2:cpu,cpuacct:/docker/a:b\n0::/\n");
  root.write("proc/self/mountinfo",
             "31 30 0:27 /docker/a:b /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
             "32 30 0:28 /docker/a:b /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
             "33 30 0:27 /unrelated /mnt ro - cgroup cgroup rw,memory\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  root.write("sys/fs/cgroup/memory/inner/memory.limit_in_bytes", "7000\n");
  root.write("mnt/memory.limit_in_bytes", "10\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(control_group_limits(root.path()).memory_bytes, 7000);
  EXPECT_EQ(control_group_limits(root.path()).cpus, std::nullopt);
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(control_group_limits(root.path()).cpus, 0.5);
  EXPECT_EQ(control_group_limits(root.path() / "absent").memory_bytes, std::nullopt);
}

TEST(ControlGroups, AQuotaCapsTheThreadsOfAHostsRanks) {
  const auto cluster = from_text<proto::Cluster>(R"(
    ranks {host: "a" cpus: [0, 1, 2, 3] host_cpu_quota: 5} ranks {host: "a" cpus: [4, 5, 6, 7] host_cpu_quota: 5}
    ranks {host: "b" cpus: [0, 1, 2, 3] host_cpu_quota: 0.5} ranks {host: "c" cpus: [0, 1, 2] host_cpu_quota: 9})");
  EXPECT_THAT(share_cores(cluster), ElementsAre(2, 2, 1, 3));
}

TEST(ThroughputFit, RecoversTheThroughputsThatMadeTheTimes) {
  std::vector<KernelTiming> timings;
  const auto add = [&](KernelKind kind, double flops_per_second, double bytes_per_second, Cost cost) {
    timings.push_back(
        {kind, 10, cost, 10 * 3e-6 + cost.flops / flops_per_second + cost.bytes / bytes_per_second});
  };
  for (const auto& [flops, bytes] : {std::pair{1e4, 1e4}, {1e9, 5e7}, {5e9, 4e7}}) {
    add(KernelKind::matmul, 1e11, 2e10, {flops, bytes});
    add(KernelKind::attention, 6e10, 4e9, {flops, bytes});
    add(KernelKind::elementwise, 1, 3e10, {0, bytes});
  }
  const proto::KernelThroughput throughput = fit_throughput(timings);
  EXPECT_NEAR(throughput.launch_seconds() / 3e-6, 1, 1e-6);
  EXPECT_NEAR(throughput.product().flops_per_second() / 1e11, 1, 1e-6);
  EXPECT_NEAR(throughput.product().bytes_per_second() / 2e10, 1, 1e-6);
  EXPECT_NEAR(throughput.attention().flops_per_second() / 6e10, 1, 1e-6);
  EXPECT_NEAR(throughput.attention().bytes_per_second() / 4e9, 1, 1e-6);
  EXPECT_NEAR(throughput.elementwise().bytes_per_second() / 3e10, 1, 1e-6);
  EXPECT_FALSE(throughput.elementwise().has_flops_per_second());
}

TEST(ThroughputFit, NoiseMakesNoTermNegativeAndNoFlopFree) {
  const auto fit = [](double with_more_flops, double with_more_bytes) {
    return fit_throughput(std::vector<KernelTiming>{{KernelKind::matmul, 0, {1e9, 1e7}, 1},
                                                    {KernelKind::matmul, 0, {2e9, 1e7}, with_more_flops},
                                                    {KernelKind::matmul, 0, {1e9, 2e7}, with_more_bytes}});
  };
  EXPECT_FALSE(fit(2.2, 0.8).product().has_bytes_per_second());
  EXPECT_DOUBLE_EQ(fit(0.8, 2.2).product().flops_per_second(), 2 * 2e9 / 0.8);
}

TEST(KernelProbe, ShrinksItsModelsToFitItsMemory) {
  constexpr int64_t kBytes = 4 << 20;
  const std::unique_ptr<Device> device = make_cpu_device(1);
  const KernelProbe probe{.memory_bytes = kBytes};
  EXPECT_LE(choose_reference_scale(*device, probe), 0.125);
}

TEST(LinkPartners, AreMutualFewAndOnOtherHosts) {
  for (const std::vector<int>& sizes :
       {std::vector{1, 1}, {3, 1}, {1, 3, 2}, {2, 2, 2, 2, 5}, std::vector(513, 8)}) {
    std::vector<Range> hosts;
    std::vector<size_t> host_of;
    for (const int size : sizes) {
      hosts.push_back(Range{0, size}.shifted(std::ssize(host_of)));
      host_of.insert(host_of.end(), size, hosts.size());
    }
    for (int rank = 0; rank < std::ssize(host_of); ++rank) {
      const std::vector<int> partners = partners_between_hosts(hosts, rank).ranks;
      ASSERT_THAT(partners, AllOf(testing::Contains(rank), testing::SizeIs(testing::Le(3))));
      if (rank == hosts[host_of[rank] - 1].begin) {
        EXPECT_GE(partners.size(), 2) << "every host's link is used";
      }
      for (const int other : partners) {
        EXPECT_EQ(partners_between_hosts(hosts, other).ranks, partners);
        EXPECT_EQ(host_of[other] == host_of[rank], other == rank);
      }
    }
  }
  EXPECT_EQ(partners_between_hosts(std::vector<Range>{{0, 3}, {3, 4}}, 3).crowding, 3);
}

// The agreed times are made up: a link of a unit a millisecond, whose first `burst` units are free.
TEST(TimedWork, SeesThroughABurstAndEndsOnTime) {
  for (const double burst : {0, 5, 16, 30, 100}) {
    double free_units = burst;
    double taken = 0;
    double spent = 0;
    const TimedWork timed{.work =
                              [&](int64_t units) {
                                taken = 1e-3 * std::max(0.0, static_cast<double>(units) - free_units);
                                free_units = std::max(0.0, free_units - static_cast<double>(units));
                                spent += taken;
                              },
                          .agree =
                              [&](std::span<double> times) {
                                std::ranges::copy(std::array{taken, taken, spent}, times.begin());
                              }};
    EXPECT_DOUBLE_EQ(seconds_per_unit(timed), 1e-3) << burst;
    EXPECT_LT(spent, 2 * timed.seconds) << burst;
  }
}

TEST(TimedWork, SeesThroughABurstAfterAStall) {
  double free_units = 100;
  double taken = 0;
  const TimedWork timed{.work =
                            [&](int64_t units) {
                              taken = 1e-3 * std::max(0.0, static_cast<double>(units) - free_units);
                              free_units = std::max(0.0, free_units - static_cast<double>(units));
                            },
                        .agree =
                            [&](std::span<double> times) {
                              std::ranges::copy(std::array{taken, taken, /*spent=*/5.0}, times.begin());
                            }};
  EXPECT_DOUBLE_EQ(seconds_per_unit(timed), 1e-3);
}

TEST(AgreeingPasses, GoOnUntilTwoInARowAgreeOrThereAreSix) {
  const auto after = [](const std::vector<double>& seconds) {
    AgreeingPasses passes;
    for (const double taken : seconds) passes.add({{taken}, {taken}, {100}});
    return passes;
  };
  EXPECT_FALSE(after({1}).is_done());
  EXPECT_FALSE(after({1, 2}).is_done());
  const AgreeingPasses settled = after({9, 1, 1.1, 7});
  EXPECT_TRUE(settled.agree());
  EXPECT_EQ(settled.count(), 3);
  EXPECT_EQ(settled.rounds().front(), Round{1});
  const AgreeingPasses unsteady = after({1, 2, 1, 2, 1, 2});
  EXPECT_TRUE(unsteady.is_done() && !unsteady.agree());
}

TEST(PeakMemory, CountsWhatWasTouchedUntilItIsForgotten) {
  constexpr int64_t kBytes = 64 << 20;
  const std::unique_ptr<Device> device = make_cpu_device(1);
  forget_peak_resident_bytes();
  const int64_t before = device->peak_bytes();
  device->zero(Tensor::dense(device->allocate(kBytes).get(), DType::float32, 1, kBytes / 4));
  EXPECT_THAT(device->peak_bytes() - before, AllOf(Gt(kBytes * 0.9), Lt(kBytes * 1.3)));
  forget_peak_resident_bytes();
  EXPECT_LT(device->peak_bytes() - before, kBytes / 4);
}

void expect_throughput(const proto::Cluster& cluster, int ranks, int threads) {
  EXPECT_TRUE(cluster.measured());
  EXPECT_EQ(cluster.device(), proto::DEVICE_CPU);
  EXPECT_EQ(cluster.dtype(), proto::PRECISION_FLOAT32);
  ASSERT_EQ(cluster.ranks_size(), ranks);
  for (const proto::RankResources& rank : cluster.ranks()) {
    const proto::KernelThroughput& throughput = rank.rates();
    ASSERT_EQ(throughput.threads(), threads);
    ASSERT_THAT(
        (std::array{throughput.product().flops_per_second(), throughput.attention().flops_per_second(),
                    throughput.elementwise().bytes_per_second(), throughput.update().bytes_per_second()}),
        testing::Each(AllOf(Gt(0), Lt(1e13))));
  }
}

void expect_shared_memory(const proto::Link& link) {
  EXPECT_THAT(
      (std::array{link.latency_seconds(), link.bytes_per_second(), link.collective_bytes_per_second()}),
      testing::Each(AllOf(Gt(0), Lt(1e13))));
  EXPECT_EQ(link.busy_share(), 1);
}

TEST(Probe, OneProcessStandsInForFarMoreRanksThanCores) {
  const proto::Cluster cluster =
      probe_this_machine(16384, from_text<proto::Config>("train {device: DEVICE_CPU}"));
  expect_throughput(cluster, 16384, 1);
  expect_shared_memory(cluster.inside_hosts());
  EXPECT_FALSE(cluster.has_between_hosts());
  // No core does a TFLOP/s in float32, and the ranks share them.
  EXPECT_LT(16384 * cluster.ranks(0).rates().product().flops_per_second(),
            1e12 * cluster.ranks(0).cpus_size());
}

TEST(Probe, RunsUnlessTheRunIsPinnedAndLeavesNoMarkOnItsPeakMemory) {
  const Workbench bench;
  bench.train("pinned", {1, 1, 3});
  EXPECT_FALSE(fs::exists(bench.scratch() / "pinned/cluster.json"));
  bench.train("probed", {1, 1, 3}, {"parallel.micro_batch=~"});
  const proto::Cluster cluster = open_cluster(bench.scratch() / "probed", proto::PRECISION_FLOAT32);
  expect_throughput(cluster, 3, 1);
  expect_shared_memory(cluster.inside_hosts());
  EXPECT_FALSE(cluster.has_between_hosts());

  const auto peak = [&](const std::string& run) {
    return bench.metrics(run).back().at("peak_bytes").get<double>();
  };
  EXPECT_GT(peak("pinned"), 1 << 20);
  EXPECT_LT(peak("probed"), 1.3 * peak("pinned"));
}

#ifdef __x86_64__
// In processes of their own, as a limit lasts.
TEST(ProbeDeathTest, TimesTheInstructionSetThatTheRunWillHave) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto name_kernels = [] {
    std::fputs(make_cpu_device(1)->description().c_str(), stderr);
    std::_Exit(0);
  };
  const auto with_variable = [&] {
    ::setenv("KERF_MAX_ISA", "sse4", 1);
    probe_resources(0, false);
    name_kernels();
  };
  const auto with_key = [&] {
    probe_this_machine(
        1, from_text<proto::Config>("train { device: DEVICE_CPU instruction_set: INSTRUCTION_SET_SSE4 }"));
    name_kernels();
  };
  EXPECT_EXIT(with_variable(), testing::ExitedWithCode(0), "SSE4");
  EXPECT_EXIT(with_key(), testing::ExitedWithCode(0), "SSE4");
}
#endif

}  // namespace
}  // namespace kerf::test

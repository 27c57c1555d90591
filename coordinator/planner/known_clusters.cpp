#include "coordinator/planner/known_clusters.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "parallel/nccl_terms.h"

namespace kerf {
namespace {

// From NVIDIA's data sheets, for one GPU of a DGX: dense FLOP/s, and bytes a second in one direction.
struct DataSheet {
  std::string_view cluster;
  std::string_view gpu;
  int64_t gibibytes;
  double bfloat16_flops;
  double float32_flops;
  double memory_bytes_per_second;
  double nvlink_bytes_per_second;
  double network_bytes_per_second;
  int sm_count;
  // Not from the sheet: the share of its FLOP/s that a GPU sustains in a large matmul.
  double matmul_share;
};

constexpr DataSheet kA100{"dgx-a100", "A100 80GB", 80, 312e12, 19.5e12, 2039e9, 300e9, 25e9, 108, 0.75};
constexpr DataSheet kH100{"dgx-h100", "H100 80GB", 80, 989e12, 67e12, 3350e9, 450e9, 50e9, 132, 0.70};
// No published step has been held against these two, so they have the H100's share.
constexpr DataSheet kH200{"dgx-h200", "H200 141GB", 140, 989e12, 67e12, 4800e9, 450e9, 50e9, 132, 0.70};
constexpr DataSheet kB200{"dgx-b200", "B200 180GB", 179, 2250e12, 75e12, 8000e9, 900e9, 50e9, 148, 0.70};
constexpr std::array kDataSheets{kA100, kH100, kH200, kB200};
constexpr int kGpusANode = 8;

// The other efficiencies hold for all. docs/planning.md says where each comes from.
constexpr double kAttentionShare = 0.7;  // of a matmul's throughput
constexpr double kMemoryShare = 0.8;
constexpr double kLinkShare = 0.8;
constexpr double kLaunchSeconds = 4e-6;
constexpr double kNvlinkLatencySeconds = 4e-6;
constexpr double kNetworkLatencySeconds = 10e-6;

proto::KernelThroughput throughput_of(double matmul, double attention, double bytes, double launch_seconds) {
  proto::KernelThroughput throughput;
  throughput.mutable_product()->set_flops_per_second(matmul);
  throughput.mutable_attention()->set_flops_per_second(attention);
  for (proto::Rate* rate : {throughput.mutable_product(), throughput.mutable_attention(),
                            throughput.mutable_elementwise(), throughput.mutable_update()})
    rate->set_bytes_per_second(bytes);
  throughput.set_launch_seconds(launch_seconds);
  return throughput;
}

proto::Link link_of(double latency_seconds, double bytes_per_second, double busy_share) {
  proto::Link link;
  link.set_latency_seconds(latency_seconds);
  link.set_bytes_per_second(bytes_per_second);
  link.set_collective_bytes_per_second(bytes_per_second);
  link.set_busy_share(busy_share);
  return link;
}

proto::Cluster node_of(const DataSheet& sheet, proto::Precision dtype) {
  const bool in_float32 = dtype == proto::PRECISION_FLOAT32;
  const double matmul = sheet.matmul_share * (in_float32 ? sheet.float32_flops : sheet.bfloat16_flops);
  proto::Cluster cluster;
  cluster.set_name(std::string(sheet.cluster));
  cluster.set_device(proto::DEVICE_CUDA);
  cluster.set_dtype(in_float32 ? proto::PRECISION_FLOAT32 : proto::PRECISION_BFLOAT16);
  *cluster.mutable_inside_hosts() =
      link_of(kNvlinkLatencySeconds, kLinkShare * sheet.nvlink_bytes_per_second, kNcclBusyShare);
  *cluster.mutable_between_hosts() =
      link_of(kNetworkLatencySeconds, kLinkShare * sheet.network_bytes_per_second, kNcclBusyShare);
  for (int index = 0; index < kGpusANode; ++index) {
    proto::RankResources& rank = *cluster.add_ranks();
    rank.set_host("dgx");
    rank.mutable_gpu()->set_name(std::string(sheet.gpu));
    rank.mutable_gpu()->set_id(std::to_string(index));
    rank.mutable_gpu()->set_memory_bytes(sheet.gibibytes << 30);
    rank.mutable_gpu()->set_free_bytes(sheet.gibibytes << 30);
    rank.mutable_gpu()->set_sm_count(sheet.sm_count);
    rank.set_host_memory_bytes(int64_t{2} << 40);
    *rank.mutable_rates() = throughput_of(matmul, kAttentionShare * matmul,
                                          kMemoryShare * sheet.memory_bytes_per_second, kLaunchSeconds);
  }
  return cluster;
}

}  // namespace

std::optional<proto::Cluster> built_in_cluster(std::string_view name, proto::Precision dtype) {
  for (const DataSheet& sheet : kDataSheets) {
    if (sheet.cluster == name) return node_of(sheet, dtype);
  }
  return std::nullopt;
}

std::optional<double> published_flops(std::string_view gpu, proto::Precision dtype) {
  // As drivers name them. An H200 has an SXM H100's cores; the H100's other forms have fewer, or slower ones.
  const DataSheet* sheet = nullptr;
  if (gpu == "NVIDIA H100 80GB HBM3" || gpu == "NVIDIA H200") sheet = &kH100;
  if (gpu.starts_with("NVIDIA A100") && gpu.find("MIG") == std::string_view::npos) sheet = &kA100;
  if (gpu == "NVIDIA B200") sheet = &kB200;
  for (const DataSheet& known : kDataSheets) {
    if (known.gpu == gpu) sheet = &known;
  }
  if (sheet == nullptr) return std::nullopt;
  return dtype == proto::PRECISION_FLOAT32 ? sheet->float32_flops : sheet->bfloat16_flops;
}

proto::Cluster nominal_cluster(proto::Device device, proto::Precision dtype) {
  if (device == proto::DEVICE_CUDA) return node_of(kH100, dtype);
  // A server's core, shared memory, and 10 Gbit/s Ethernet.
  proto::Cluster cluster;
  *cluster.add_ranks()->mutable_rates() = throughput_of(80e9, 60e9, 15e9, 1e-6);
  cluster.mutable_ranks(0)->mutable_rates()->set_threads(1);
  *cluster.mutable_inside_hosts() = link_of(1e-6, 8e9, 1);
  *cluster.mutable_between_hosts() = link_of(30e-6, 1e9, 0.5);
  return cluster;
}

}  // namespace kerf

#include "coordinator/planner/cluster_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <map>
#include <optional>

#include "checkpoint/run_folder.h"
#include "coordinator/planner/known_clusters.h"
#include "core/error.h"
#include "core/input_limits.h"
#include "core/unicode.h"
#include "proto/json.h"

namespace kerf {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr int64_t kClusterFileLimit = int64_t{256} << 20;

// Far wider than any hardware, and narrow enough that no prediction overflows.
std::pair<double, double> plausible_range(std::string_view field) {
  if (field.ends_with("_per_second")) return {1, 1e21};
  if (field.ends_with("_seconds")) return {0, 60};
  if (field.ends_with("_quota")) return {1e-3, 1e6};
  if (field.ends_with("_share")) return {0, 1};
  if (field.ends_with("memory_bytes")) return {1, 1e17};
  if (field.ends_with("_bytes")) return {0, 1e17};
  return {field == "threads" ? 1 : 0, 1 << 24};
}

std::optional<double> number_in(const Message& message, const FieldDescriptor* field) {
  const auto& get = *message.GetReflection();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_DOUBLE: return get.GetDouble(message, field);
    case FieldDescriptor::CPPTYPE_INT64: return static_cast<double>(get.GetInt64(message, field));
    case FieldDescriptor::CPPTYPE_INT32: return get.GetInt32(message, field);
    default: return std::nullopt;
  }
}

// Of every field that is not a list, in this message and those within it.
void check_numbers(const Message& message, const std::string& prefix) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->is_repeated()) continue;
    if (field->message_type() != nullptr) {
      check_numbers(message.GetReflection()->GetMessage(message, field),
                    fmt::format("{}{}.", prefix, field->name()));
    } else if (const auto value = number_in(message, field)) {
      const auto [least, most] = plausible_range(field->name());
      if (*value >= least && *value <= most) continue;
      throw InputError("{}{} is {}, and must be from {} to {}", prefix, field->name(), *value, least, most);
    }
  }
}

void settle_rank(proto::RankResources& rank, proto::Device device, const std::string& name) {
  check_numbers(rank, name + ".");
  if (rank.host().empty()) throw InputError("{} has no host", name);
  if (std::ranges::any_of(rank.cpus(), [](int cpu) { return cpu < 0; }))
    throw InputError("{}.cpus has a negative number", name);
  if (device == proto::DEVICE_CPU) {
    if (!rank.has_host_memory_bytes()) throw InputError("{} has no host_memory_bytes", name);
    rank.set_why_no_gpu("the cluster file describes CPUs");
    return;
  }
  if (!rank.gpu().has_memory_bytes()) throw InputError("{} has no gpu.memory_bytes", name);
  proto::Gpu& gpu = *rank.mutable_gpu();
  if (!gpu.has_id()) gpu.set_id(name);  // a card of its own
  if (!gpu.has_free_bytes()) gpu.set_free_bytes(gpu.memory_bytes());
  if (gpu.free_bytes() > gpu.memory_bytes())
    throw InputError("{}.gpu has more free_bytes than memory_bytes", name);
}

proto::Cluster parse_cluster(std::string_view text) {
  if (const char* encoding = wide_encoding(text)) throw InputError("it is in {}; save it as UTF-8", encoding);
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  if (text.find_first_not_of(" \t\r\n") == std::string_view::npos) throw InputError("it is empty");
  check_json_nesting(text);
  proto::Cluster cluster;
  if (const auto status = google::protobuf::util::JsonStringToMessage(std::string(text), &cluster);
      !status.ok()) {
    const std::string fault(status.message());
    throw InputError("it is not a cluster in JSON: {}", printable(fault.substr(0, fault.find('\n'))));
  }
  if (cluster.ranks().empty()) throw InputError("it has no ranks");
  check_numbers(cluster, "");
  if (cluster.device() == proto::DEVICE_AUTO) {
    const bool has_gpus = std::ranges::any_of(cluster.ranks(), &proto::RankResources::has_gpu);
    cluster.set_device(has_gpus ? proto::DEVICE_CUDA : proto::DEVICE_CPU);
  }
  if (cluster.dtype() == proto::PRECISION_AUTO)
    cluster.set_dtype(cluster.device() == proto::DEVICE_CUDA ? proto::PRECISION_BFLOAT16
                                                             : proto::PRECISION_FLOAT32);
  for (int rank = 0; rank < cluster.ranks_size(); ++rank)
    settle_rank(*cluster.mutable_ranks(rank), cluster.device(), fmt::format("ranks[{}]", rank));
  return cluster;
}

}  // namespace

void write_cluster(const fs::path& path, const proto::Cluster& cluster) {
  // A line for each rank, where indenting would give one to each of its CPUs.
  std::vector<std::string> ranks;
  for (const proto::RankResources& rank : cluster.ranks()) ranks.push_back(proto::to_json(rank));
  proto::Cluster rest = cluster;
  rest.clear_ranks();
  rest.set_measured(cluster.measured());  // so that something follows the comma
  write_atomically(path, fmt::format("{{\n \"ranks\": [\n  {}\n ],{}\n", fmt::join(ranks, ",\n  "),
                                     proto::to_json(rest, 1).substr(1)));
}

proto::Cluster open_cluster(const std::string& name, proto::Precision dtype) {
  if (auto built_in = built_in_cluster(name, dtype)) return *std::move(built_in);
  std::error_code unreadable;  // is reported on reading
  const fs::path path = fs::is_directory(name, unreadable) ? RunFolder(name).cluster() : fs::path(name);
  if (fs::status(path, unreadable).type() == fs::file_type::not_found) {
    if (path != name) {
      throw InputError("the folder {} has no {}; `kerf train` writes one unless its layout is pinned", name,
                       path.filename().string());
    }
    throw InputError("--cluster {} is no file, run folder or built-in cluster; those are {}", name,
                     kBuiltInClusters);
  }
  const std::string text = read_file_under(path, kClusterFileLimit, "a cluster file");
  try {
    proto::Cluster cluster = parse_cluster(text);
    cluster.set_name(path.string());
    return cluster;
  } catch (const InputError& fault) {
    throw InputError("cannot use the cluster file {}: {}", path.string(), fault.what());
  }
}

proto::Cluster resized(proto::Cluster cluster, int ranks) {
  const int had = cluster.ranks_size();
  if (ranks == had) return cluster;
  if (ranks > had && !cluster.has_original_ranks()) cluster.set_original_ranks(had);

  // Host by host, however the launcher dealt the ranks.
  std::map<std::string, size_t> places;
  std::vector<std::vector<proto::RankResources>> hosts;
  for (const proto::RankResources& rank : cluster.ranks()) {
    const auto [place, is_new] = places.try_emplace(rank.host(), hosts.size());
    if (is_new) hosts.emplace_back();
    hosts[place->second].push_back(rank);
  }
  cluster.clear_ranks();
  for (size_t index = 0; cluster.ranks_size() < ranks; ++index) {
    const std::vector<proto::RankResources>& host = hosts[index % hosts.size()];
    std::string name = host.front().host();
    if (const size_t copy = index / hosts.size(); copy > 0) {
      while (!places.try_emplace(name, index).second) name += fmt::format("+{}", copy);
    }
    for (size_t i = 0; i < host.size() && cluster.ranks_size() < ranks; ++i)
      (*cluster.add_ranks() = host[i]).set_host(name);
  }
  return cluster;
}

}  // namespace kerf

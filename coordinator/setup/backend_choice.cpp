#include "coordinator/setup/backend_choice.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "parallel/nccl_terms.h"
#include "proto/fields.h"

namespace kerf {
namespace {

BackendChoice on_cpus(proto::Config config, const proto::Cluster& cluster, const std::string& why) {
  const bool in_bfloat16 = config.train().dtype() == proto::PRECISION_BFLOAT16;
  for (int rank = 0; in_bfloat16 && rank < cluster.ranks_size(); ++rank) {
    if (!cluster.ranks(rank).lacks_bfloat16()) continue;
    throw InputError(
        "train.dtype=bfloat16 needs a GPU, or a CPU with AMX or AVX-512 BF16. This run is on the CPU ({}), "
        "and that of rank {} on {} has neither; leave train.dtype out",
        why, rank, cluster.ranks(rank).host());
  }
  if (in_bfloat16 && config.train().has_instruction_set() &&
      config.train().instruction_set() != proto::INSTRUCTION_SET_AVX512) {
    throw InputError(
        "train.dtype=bfloat16 needs AVX-512 on a CPU, but train.instruction_set={}; set that to avx512, or "
        "leave train.dtype out",
        proto::word_for(config.train().instruction_set()));
  }
  if (config.parallel().transport() == proto::TRANSPORT_NCCL) {
    throw InputError("parallel.transport=nccl needs GPUs, and this run is on the CPU ({})", why);
  }
  config.mutable_train()->set_device(proto::DEVICE_CPU);
  if (!in_bfloat16) config.mutable_train()->set_dtype(proto::PRECISION_FLOAT32);
  config.mutable_parallel()->set_transport(proto::TRANSPORT_MPI);
  return {std::move(config), fmt::format("cpu in {} ({})", in_bfloat16 ? "bfloat16" : "float32", why)};
}

BackendChoice on_gpus(proto::Config config, const proto::Cluster& cluster) {
  std::set<std::string> cards;
  for (const proto::RankResources& rank : cluster.ranks()) cards.insert(rank.host() + rank.gpu().id());
  const bool shared = std::ssize(cards) < cluster.ranks_size() && !nccl_may_share_a_gpu();
  const proto::Transport asked = config.parallel().transport();
  if (shared && asked == proto::TRANSPORT_NCCL) {
    throw InputError(
        "parallel.transport=nccl needs a GPU for each rank, and {} ranks have {}; use parallel.transport=mpi",
        cluster.ranks_size(), cards.size());
  }
  const bool uses_nccl = !shared && asked != proto::TRANSPORT_MPI;
  for (int rank = 0; uses_nccl && cluster.ranks_size() > 1 && rank < cluster.ranks_size(); ++rank) {
    if (!cluster.ranks(rank).gpu().has_why_no_nccl()) continue;
    throw InputError("rank {} on {} cannot use NCCL: {}. Upgrade it, or put a newer one on LD_LIBRARY_PATH",
                     rank, cluster.ranks(rank).host(), cluster.ranks(rank).gpu().why_no_nccl());
  }
  const bool in_float32 = config.train().dtype() == proto::PRECISION_FLOAT32;
  std::string explanation =
      fmt::format("cuda in {} ({})", in_float32 ? "float32" : "bfloat16",
                  config.train().device() == proto::DEVICE_CUDA ? "train.device=cuda" : "a GPU was found");
  if (cluster.ranks_size() > 1) {
    explanation += uses_nccl ? ", over NCCL"
                             : fmt::format(", over MPI through host memory ({})",
                                           shared ? "ranks share a GPU" : "parallel.transport=mpi");
  }
  config.mutable_train()->set_device(proto::DEVICE_CUDA);
  config.mutable_train()->set_dtype(in_float32 ? proto::PRECISION_FLOAT32 : proto::PRECISION_BFLOAT16);
  config.mutable_parallel()->set_transport(uses_nccl ? proto::TRANSPORT_NCCL : proto::TRANSPORT_MPI);
  return {std::move(config), std::move(explanation)};
}

}  // namespace

BackendChoice choose_backend(const proto::Config& config, const proto::Cluster& cluster) {
  if (config.train().device() == proto::DEVICE_CPU) return on_cpus(config, cluster, "train.device=cpu");
  const auto& ranks = cluster.ranks();
  const auto lacking =
      std::find_if(ranks.begin(), ranks.end(), [](const auto& rank) { return !rank.has_gpu(); });
  if (lacking == ranks.end()) return on_gpus(config, cluster);

  const std::string lack = fmt::format("rank {} on {} has no usable GPU: {}", lacking - ranks.begin(),
                                       lacking->host(), lacking->why_no_gpu());
  if (config.train().device() == proto::DEVICE_CUDA) throw InputError("train.device=cuda, but {}", lack);
  // One broken host must not turn a GPU job into a CPU job.
  if (std::any_of(ranks.begin(), ranks.end(), [](const auto& rank) { return rank.has_gpu(); })) {
    throw InputError("other ranks have GPUs, but {}; to train without any, set train.device=cpu", lack);
  }
  for (int rank = 0; rank < ranks.size(); ++rank) {
    if (!ranks[rank].has_gpu_expected()) continue;
    throw InputError(
        "rank {} on {} has no usable GPU, though {}: {}; mend that, or to use CPUs set train.device=cpu",
        rank, ranks[rank].host(), ranks[rank].gpu_expected(), ranks[rank].why_no_gpu());
  }
  return on_cpus(config, cluster, lacking->why_no_gpu());
}

std::optional<std::string> choose_instruction_set(proto::Config& config, const proto::Cluster& cluster,
                                                  const proto::Config& earlier) {
  if (config.train().device() != proto::DEVICE_CPU) return std::nullopt;
  const auto& ranks = cluster.ranks();
  const auto [worst, best] = std::minmax_element(
      ranks.begin(), ranks.end(),
      [](const auto& a, const auto& b) { return a.instruction_set() < b.instruction_set(); });
  if (!worst->has_instruction_set()) return std::nullopt;  // the cluster is only described

  proto::TrainConfig& train = *config.mutable_train();
  const bool is_given = train.has_instruction_set();
  const proto::InstructionSet wanted = is_given ? train.instruction_set() : best->instruction_set();
  train.set_instruction_set(std::min(wanted, worst->instruction_set()));
  const std::string chosen = proto::word_for(train.instruction_set());
  if (train.instruction_set() != wanted) {
    const std::string lack =
        fmt::format("rank {} on {} lacks {}", worst - ranks.begin(), worst->host(), proto::word_for(wanted));
    if (is_given && train.exact()) {
      throw InputError(
          "{}, which is this exact run's train.instruction_set. Use CPUs that have it, or accept other bits "
          "with train.instruction_set={}",
          lack, chosen);
    }
    return fmt::format("{}, so all ranks use {}, which gives other bits", lack, chosen);
  }
  const proto::TrainConfig& before = earlier.train();
  if (!before.has_instruction_set() || before.instruction_set() == wanted) return std::nullopt;
  return fmt::format("train.instruction_set is {} in the checkpoint, and now {}, which gives other bits",
                     proto::word_for(before.instruction_set()), chosen);
}

}  // namespace kerf

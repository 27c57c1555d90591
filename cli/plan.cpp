#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cmath>
#include <numeric>

#include "cli/commands.h"
#include "cli/exchange.h"
#include "coordinator/config/reader.h"
#include "coordinator/display/plan_report.h"
#include "coordinator/planner/cluster_file.h"
#include "coordinator/planner/known_clusters.h"
#include "coordinator/planner/shape_comparison.h"
#include "coordinator/planner/speeds.h"
#include "coordinator/setup/backend_choice.h"
#include "coordinator/setup/run_setup.h"
#include "model/stage.h"
#include "proto/json.h"
#include "worker/probe/cpu_peak.h"

namespace kerf {
namespace {

std::vector<double> parse_ratios(const std::string& list) {
  std::vector<double> ratios;
  for (size_t begin = 0; begin <= list.size();) {
    const size_t end = std::min(list.find(',', begin), list.size());
    begin = std::min(list.find_first_not_of(' ', begin), end);
    double& ratio = ratios.emplace_back();
    if (std::from_chars(list.data() + begin, list.data() + end, ratio).ptr != list.data() + end ||
        !std::isnormal(ratio) || ratio < 0) {
      throw InputError("--aspect-ratios '{}' must be positive numbers with commas between, as in 32,64,128",
                       list);
    }
    begin = end + 1;
  }
  return ratios;
}

class PlanCommand final : public Command {
 public:
  Usage usage() override {
    return {
        "plan",
        "Choose a layout and predict its speed and memory, without training",
        {{"CONFIG", &config_, "A YAML config, or a Hugging Face model or its config.json",
          Flag::Need::required},
         overrides_argument(overrides_, "Keys to override, as section.key=value; see kerf config"),
         {"--ranks", &ranks_, "Default: the pinned degrees' product, else the cluster's own, else 1"},
         {"--cluster", &cluster_,
          fmt::format("{}, a cluster file or a run folder. Default: this machine", kBuiltInClusters)},
         {"--aspect-ratios", &aspect_ratios_, "Compare these shapes at the same size, as in 32,64,128,256"},
         {"--json", &json_, "Print what plan.json would hold"}},
        "kerf plan run.yaml model.params=70B --ranks 512 --cluster dgx-h100"};
  }

  void run(const World& world) const override {
    const std::vector<double> ratios = aspect_ratios_ ? parse_ratios(*aspect_ratios_) : std::vector<double>();
    proto::Config config = read_config(config_, overrides_);
    const proto::Cluster cluster = find_cluster(config);
    Lines cluster_notes;
    if (cluster.device() == proto::DEVICE_CUDA && config.train().device() == proto::DEVICE_CPU) {
      config.mutable_train()->set_device(proto::DEVICE_CUDA);
      cluster_notes.push_back(
          fmt::format("train.device=cpu is ignored, as {} describes GPUs", cluster.name()));
    }
    RunSetup setup = set_up_plan(choose_backend(config, cluster).config, config_);
    if (!ratios.empty()) {
      const ShapeComparison shapes(setup, cluster, ratios);
      print(json_ ? Lines{shapes.json()} : shapes.table(), cluster_notes);
      if (!shapes.has_fit()) throw InputError("none of these aspect ratios fits");
      return;
    }
    append(setup.notes, cluster_notes);
    // One thread's peak stands for all, so a count that is planned need not run here.
    const std::vector<int> threads = threads_of(setup.job.config(), cluster);
    const bool knows_cpus =
        !cluster_ && !json_ && cluster.ranks(0).has_rates() && !is_on_gpus(setup.job.config());
    plan_run(setup, cluster,
             knows_cpus ? std::optional(measure_cpu_peak(world, 1) *
                                        std::accumulate(threads.begin(), threads.end(), 0.0))
                        : std::nullopt);
    print(json_ ? Lines{proto::to_json(setup.job.plan(), 1)} : report_plan(setup.job, cluster), setup.notes);
    std::vector<std::string> words{config_};
    append(words, overrides_);
    if (!cluster_notes.empty()) words.emplace_back("train.device=cuda");
    if (!json_) fmt::print("\n{}\n", describe_launch(setup.job, cluster, words));
  }

 private:
  std::optional<int> ranks_for(const proto::ParallelConfig& pins) const {
    constexpr int kMostRanks = 1 << 20;
    const bool has_degrees = pins.has_tensor() && pins.has_pipeline() && pins.has_data();
    if (!ranks_ && !has_degrees) return std::nullopt;
    const double ranks =
        ranks_ ? *ranks_ : 1.0 * pins.tensor() * std::max(1, pins.context()) * pins.pipeline() * pins.data();
    if (ranks < 1 || ranks > kMostRanks)
      throw InputError("--ranks {:.0f} must be from 1 to {}", ranks, kMostRanks);
    return static_cast<int>(ranks);
  }

  proto::Cluster find_cluster(const proto::Config& config) const {
    const std::optional<int> ranks = ranks_for(config.parallel());
    if (!cluster_) return probe_this_machine(ranks.value_or(1), config);
    const proto::Cluster cluster = open_cluster(*cluster_, config.train().dtype());
    return resized(cluster, ranks.value_or(cluster.ranks_size()));
  }

  void print(const Lines& lines, const Lines& notes) const {
    fmt::print("{}\n", fmt::join(lines, "\n"));
    if (!json_ && !notes.empty()) fmt::print("\n");
    std::fflush(stdout);  // before what goes to standard error
    for (const std::string& note : notes)
      fmt::print(json_ ? stderr : stdout, "{}{}\n", json_ ? "kerf: note: " : "note    ", note);
  }

  std::string config_;
  std::vector<std::string> overrides_;
  std::optional<int> ranks_;
  std::optional<std::string> cluster_;
  std::optional<std::string> aspect_ratios_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> plan_command() {
  return std::make_unique<PlanCommand>();
}

}  // namespace kerf

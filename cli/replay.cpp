#include "worker/loops/replay.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <cstdio>
#include <exception>
#include <fstream>
#include <map>

#include "cli/commands.h"
#include "cli/exchange.h"
#include "coordinator/config/reader.h"
#include "coordinator/display/overview.h"
#include "coordinator/setup/replay_setup.h"
#include "core/unicode.h"
#include "proto/json.h"

namespace kerf {
namespace {

// What a run's metrics have of some of its steps.
class RecordedSteps {
 public:
  RecordedSteps(const RunFolder& run, Range steps) {
    std::ifstream lines(run.metrics());
    if (!lines)
      throw InputError("{} is not the folder of a run that has taken a step: there is no {}",
                       run.root().string(), run.metrics().string());
    int64_t last = 0;
    for (std::string line; std::getline(lines, line);) {
      auto row = nlohmann::json::parse(line, nullptr, false);
      if (!row.contains("step") || !row["step"].is_number_integer()) continue;
      last = row["step"];
      if (first_ == 0) first_ = row["step"];
      if (steps.contains(last)) rows_[last] = std::move(row);
    }
    if (first_ == 0)
      throw InputError("{} has no steps as kerf writes them, an object a line", run.metrics().string());
    if (!rows_.contains(steps.end - 1))
      throw InputError("{} has no row for step {}, only for steps {} to {}", run.metrics().string(),
                       steps.end - 1, first_, last);
  }

  int first() const { return first_; }
  bool has(int step) const { return rows_.contains(step); }

  // The verdict on a step that differs, by the first result that does. Older runs have no digest.
  std::exception_ptr difference(const proto::StepReport& replayed) const {
    const auto recorded = rows_.find(replayed.step());
    if (recorded == rows_.end()) return nullptr;
    const auto now = nlohmann::json::parse(proto::to_json(replayed));
    for (const std::string key : {"lr", "samples", "loss", "grad_norm", "digest"}) {
      if (!recorded->second.contains(key) || recorded->second[key] == now[key]) continue;
      const std::string text = fmt::format("its {} is {}, and was {} in the run", key, now[key].dump(),
                                           printable(recorded->second[key].dump(), 40));
      if (key == "lr" || key == "samples") {
        return std::make_exception_ptr(InputError(
            "step {} cannot be replayed, as the run's settings changed at a checkpoint that is gone: {}",
            replayed.step(), text));
      }
      return std::make_exception_ptr(Error(
          "step {} is the first that differs: {}{}", replayed.step(), text,
          recorded == rows_.begin() ? ". Besides a fault, the cause may be another build, anything noted "
                                      "above, or settings that changed at a checkpoint that is gone"
                                    : ""));
    }
    return nullptr;
  }

 private:
  std::map<int64_t, nlohmann::json> rows_;
  int first_ = 0;  // of all the run's
};

class ReplayCommand final : public Command {
 public:
  Usage usage() override {
    const std::vector<std::string> keys = replay_keys();
    return {
        "replay",
        "Take a step of a run again, and say whether its bits are the same",
        {{"RUN", &run_, "A run folder, which is left as it is", Flag::Need::required},
         overrides_argument(overrides_, fmt::format("As section.key=value: {}", fmt::join(keys, ", ")), keys),
         {"--step", &step_, "The step; those since the checkpoint before it are taken too",
          Flag::Need::required},
         {"--diagnostics", &diagnostics_,
          "A new file for that step's metrics, with each layer's diagnostics"}},
        "kerf replay runs/tiny --step 1203 --diagnostics spike.json"};
  }

  void run(const World& world) const override {
    ReplaySetup setup;
    std::optional<RecordedSteps> recorded;
    world.together([&] {
      if (world.rank() != 0) return;
      const proto::Config overrides = read_overrides("replay", overrides_, replay_keys());
      const RunFolder folder(run_);
      recorded.emplace(folder,
                       Range{step_, step_ + int64_t{1}});  // a wrong step shows before the data is opened
      check_diagnostics_path();
      setup = set_up_replay(folder, recorded->first(), step_, overrides);
      recorded.emplace(folder, Range{setup.job.start().step() + 1, step_ + int64_t{1}});
      if (diagnostics_) setup.job.mutable_config()->mutable_log()->set_diagnostics_every(step_);
    });
    world.watch_for_hangs(setup.job.config().run().hang_timeout());
    const proto::Cluster cluster = gather_cluster(world, setup.job.config());
    world.together([&] {
      if (world.rank() != 0) return;
      plan_replay(setup, cluster);
      announce(setup);
    });

    std::exception_ptr first_difference;
    proto::StepReport last;
    const proto::Job job = broadcast(world, setup.job);
    const auto on_ready = [](const std::string& kernels) { fmt::print("kernels {}\n", kernels); };
    replay(job, broadcast(world, setup.resumed), world, on_ready, [&](const proto::StepReport& row) {
      last = row;
      const std::exception_ptr difference = recorded.value().difference(row);
      if (!first_difference) first_difference = difference;
      fmt::print("step {}  loss {:7.4f}  grad norm {:7.3f}  digest {}  {}\n", row.step(), row.loss(),
                 row.grad_norm(), row.digest(),
                 difference ? "differs" : (recorded.value().has(row.step()) ? "same" : "not recorded"));
      std::fflush(stdout);
      return !first_difference || diagnostics_;
    });
    world.together([&] {
      if (world.rank() != 0) return;
      if (diagnostics_) write_atomically(*diagnostics_, proto::to_json(last, 1) + "\n");
      if (first_difference) std::rethrow_exception(first_difference);
      fmt::print("result  step {} has the same bits as in the run\n", step_);
    });
  }

 private:
  // Before the steps, which may take long.
  void check_diagnostics_path() const {
    if (!diagnostics_) return;
    if (fs::exists(*diagnostics_))
      throw InputError("--diagnostics {} exists; remove it, or name another file", *diagnostics_);
    if (diagnostics_->empty() || !fs::is_directory(fs::absolute(*diagnostics_).parent_path()))
      throw InputError("--diagnostics {} must name a file in a folder that exists", *diagnostics_);
  }

  static void announce(const ReplaySetup& setup) {
    const proto::Job& job = setup.job;
    const std::string weights = job.has_weights_from() ? job.weights_from() : "the initial weights";
    const int first = job.start().step() + 1;
    fmt::print("replay  {}, from {}\ndevice  {}\n{}\n",
               first == job.last_step() ? fmt::format("step {}", first)
                                        : fmt::format("steps {} to {}", first, job.last_step()),
               job.has_resume_from() ? job.resume_from() : weights, setup.device,
               describe_layout(job.plan()));
    for (const std::string& note : setup.notes) fmt::print("note    {}\n", note);
    std::fflush(stdout);
  }

  std::string run_;
  std::vector<std::string> overrides_;
  int step_ = 0;
  std::optional<std::string> diagnostics_;
};

}  // namespace

std::unique_ptr<Command> replay_command() {
  return std::make_unique<ReplayCommand>();
}

}  // namespace kerf

#include "worker/loops/train.h"

#include <functional>
#include <optional>
#include <utility>

#include "cli/claim.h"
#include "cli/commands.h"
#include "cli/exchange.h"
#include "cli/fall_back.h"
#include "coordinator/config/reader.h"
#include "coordinator/coordinator.h"
#include "coordinator/resume/rewinds.h"
#include "core/stopwatch.h"
#include "worker/loops/stop_requests.h"

namespace kerf {
namespace {

// A signal during start-up is answered with a step and a save, unless preparing the data would delay that for
// long.
std::function<void()> give_up_on_a_signal() {
  constexpr double kSecondsOfGrace = 2;
  return [since_signal = Stopwatch()]() mutable {
    if (!has_stop_signal()) since_signal = {};
    if (since_signal.seconds() < kSecondsOfGrace) return;
    throw Error(
        "a signal stopped the job while its data was being prepared; `kerf prepare` does that beforehand");
  };
}

class TrainCommand final : public Command {
 public:
  Usage usage() override {
    return {
        "train",
        "Train a model; the same command resumes",
        {{"CONFIG", &config_, "A YAML config, or a Hugging Face model to start from", Flag::Need::required},
         overrides_argument(overrides_, "Keys to override, as section.key=value; see kerf config")},
        "mpirun -np 4 --bind-to none kerf train run.yaml parallel.pipeline=2 train.steps=5000"};
  }

  void run(const World& world) const override;

 private:
  // From the run's newest checkpoint. `probe` completes the cluster.
  void launch(const World& world, const proto::Config& asked, const RunLock* lock,
              const proto::Cluster& cluster, const std::function<void(const proto::TrainConfig&)>& probe,
              fs::path& source) const;

  std::string config_;
  std::vector<std::string> overrides_;
};

void TrainCommand::run(const World& world) const {
  proto::Config asked;
  world.together([&] {
    if (world.rank() != 0) return;
    asked = read_config(config_, overrides_);
    choose_run_folder(asked, config_);
  });
  world.watch_for_hangs(asked.run().hang_timeout());
  const std::unique_ptr<RunLock> lock = claim_run(world, asked, config_);
  proto::Cluster cluster = gather_cluster(world, asked);
  bool is_probed = false;
  const auto probe_once = [&](const proto::TrainConfig& inherited) {
    proto::Config probed = asked;
    *probed.mutable_train() = inherited;
    if (!std::exchange(is_probed, true)) measure_unless_pinned(world, probed, cluster);
  };
  launch_with_fall_back(world, RunFolder(asked.run().dir()), [&](fs::path& source) {
    launch(world, asked, lock.get(), cluster, probe_once, source);
  });
}

void TrainCommand::launch(const World& world, const proto::Config& asked, const RunLock* lock,
                          const proto::Cluster& cluster,
                          const std::function<void(const proto::TrainConfig&)>& probe,
                          fs::path& source) const {
  const RunFolder folder(asked.run().dir());
  BackendChoice backend;
  RunSetup setup;
  world.together([&] {  // before the probe, so that a mistake shows at once
    if (world.rank() != 0) return;
    backend = choose_backend(asked, cluster);
    const std::vector<std::string> rewound = finish_rewind(folder);
    setup = set_up_run(backend.config, config_,
                       {threads_of_coordinator(cluster), give_up_on_a_signal(), &world.pulse()});
    setup.notes.insert(setup.notes.begin(), rewound.begin(), rewound.end());
    if (setup.start.source && setup.start.source->manifest() != nullptr)
      source = setup.start.source->folder();
    if (const auto& note = lock->note()) setup.notes.push_back(*note);
  });
  verify_if_finished(world, setup);
  probe(setup.job.config().train());

  std::optional<Coordinator> coordinator;
  world.together([&] {
    if (world.rank() != 0) return;
    coordinator.emplace(std::move(backend), std::move(setup), config_, cluster, world.pulse());
  });
  const proto::Job job = broadcast(world, coordinator ? coordinator->job() : proto::Job());
  proto::Manifest resumed = broadcast(world, coordinator ? coordinator->take_manifest() : proto::Manifest());
  world.record_hangs_with(std::bind_front(record_hang, RunFolder(job.config().run().dir()).log()));

  Ending ending = Ending::done;
  try {
    ending = train(job, std::move(resumed), world, [&](const proto::Report& report) {
      if (report.has_ready()) source.clear();
      coordinator.value().receive(report);
    });
  } catch (const std::exception& failure) {
    if (coordinator) coordinator->record_failure(failure);
    throw;
  }
  const Pulse::Task task(world.pulse(), "writing the log's last lines");
  coordinator.reset();
  if (ending == Ending::stopped_early) throw StoppedEarly();
}

}  // namespace

std::unique_ptr<Command> train_command() {
  return std::make_unique<TrainCommand>();
}

}  // namespace kerf

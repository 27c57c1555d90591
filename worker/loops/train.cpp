#include "worker/loops/train.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <exception>
#include <utility>
#include <variant>

#include "checkpoint/run_folder.h"
#include "checkpoint/save_steps.h"
#include "checkpoint/shard_runs.h"
#include "core/units.h"
#include "model/stage.h"
#include "parallel/mpi/hang_up.h"
#include "parallel/mpi/mpirun_hold.h"
#include "worker/loops/stop_requests.h"
#include "worker/loops/trainer.h"
#include "worker/observe/step_accounts.h"
#include "worker/probe/cpu_peak.h"
#include "worker/state/saver.h"
#include "worker/state/state_files.h"

namespace kerf {
namespace {

// Every rank has the same numbers, so all of them throw this together, before anything poisoned is saved.
JobError divergence(const std::string& symptom) {
  return {1, symptom +
                 ", so the run was stopped without a save; `kerf rewind` goes back to before the loss rose, "
                 "and from there skip those steps or lower optimizer.lr"};
}

void join_saves(proto::SaveReport& joined, const proto::SaveReport& later) {
  join_shards(*joined.mutable_shards(), later.shards());
  joined.set_seconds(std::max(joined.seconds(), later.seconds()));
  joined.set_stall_seconds(std::max(joined.stall_seconds(), later.stall_seconds()));
  if (later.has_failure() && !joined.has_failure()) joined.set_failure(later.failure());
}

// Steps, evaluations and saves, from a job's start until it ends or is asked to stop. All ranks go through it
// together.
class TrainingLoop {
 public:
  TrainingLoop(const proto::Job& job, const World& world, const Backend& backend, Trainer& trainer,
               Saver& saver, const ReportSink& sink)
      : job_(job),
        config_(job.config()),
        world_(world),
        backend_(backend),
        trainer_(trainer),
        saver_(saver),
        sink_(sink),
        accounts_(world),
        stop_requests_(config_.run(), world.rank()) {}

  Ending run() {
    const Pulse::Task task(world_.pulse(), "training");
    // Before the log says that training begins: a terminal that has closed can no longer be opened.
    outlive_hang_up(world_);
    const MpirunHold hold(world_, sender_of_termination);
    proto::ReadyReport ready;
    ready.set_device(backend_.device().description());
    if (!is_on_gpus(config_) && !config_.log().has_peak_flops())
      ready.set_cpu_peak_flops(measure_cpu_peak(world_, job_.plan().threads(world_.rank())));
    send([&](proto::Report& report) { *report.mutable_ready() = ready; });
    proto::EndReport end;
    try {
      while (!end.has_step()) end = advance();
    } catch (const JobError&) {
      trainer_.finish();
      sink_failure_ = nullptr;  // or it would take this failure's place, and keep the save from its commit
      finish_save();            // one from before the failure is still good
      throw;
    }
    trainer_.finish();
    send([](proto::Report& report) { report.set_awaits_commit(true); });
    std::array peak{static_cast<double>(backend_.device().peak_bytes())};
    world_.all_reduce_max(peak);
    end.set_peak_bytes(static_cast<int64_t>(peak.front()));
    send([&](proto::Report& report) { *report.mutable_end() = end; });
    return end.has_stopped_by() ? Ending::stopped_early : Ending::done;
  }

 private:
  // Gives the coordinator a report, and waits for no other rank.
  void deliver(const proto::Report& report) try {
    if (world_.rank() != 0 || sink_failure_) return;
    const Pulse::Task task(world_.pulse(), "writing the log");
    sink_(report);
  } catch (const std::exception&) {
    sink_failure_ = std::current_exception();
  }

  void agree_on_delivery() {
    world_.together([&] {
      if (sink_failure_) std::rethrow_exception(std::exchange(sink_failure_, nullptr));
    });
  }

  // Only rank 0 calls `fill`.
  void send(const std::function<void(proto::Report&)>& fill) {
    proto::Report report;
    if (world_.rank() == 0) fill(report);
    deliver(report);
    agree_on_delivery();
  }

  // Whether a background save is as close as it may take to prepare for one.
  bool is_save_near(int step) const {
    constexpr double kMostStepsAhead = 20;
    const auto ahead =
        static_cast<int>(std::min(kMostStepsAhead, 1 + saver_.seconds_to_save() / step_seconds_));
    return is_save_due_in(config_.checkpoint(), {step + 1, std::min(step + ahead + 1, job_.last_step())});
  }

  void send_trace(int step, const proto::RankTrace& own) {
    const std::vector<std::string> ranks = world_.gather(own.SerializeAsString());
    send([&](proto::Report& report) {
      report.mutable_trace()->set_step(step);
      for (const std::string& bytes : ranks)
        ensure(report.mutable_trace()->add_ranks()->ParseFromString(bytes), "a rank's trace is unreadable");
    });
  }

  // Returns false if a request to stop came first. An evaluation that is nearly done is finished.
  bool evaluate(proto::Report& step_report) {
    constexpr double kSecondsOfGrace = 2;
    const Stopwatch stopwatch;
    Stopwatch round;
    double round_seconds = step_seconds_ * kForwardShare;
    bool is_first = true;
    const std::optional<double> loss = trainer_.validation_loss([&](int64_t rounds) {
      if (!std::exchange(is_first, false)) round_seconds = std::exchange(round, {}).seconds();
      std::array agreed{stop_requests_.poll(saver_.seconds_to_save()),
                        round_seconds * static_cast<double>(rounds)};
      world_.all_reduce_max(agreed);
      const auto [stop_request, seconds_left] = agreed;
      return stop_request > 0 && seconds_left > kSecondsOfGrace;
    });
    if (!loss) return false;
    step_report.mutable_step()->set_val_loss(*loss);
    step_report.set_eval_seconds(stopwatch.seconds());
    return true;
  }

  // Returns a failure of the validation data, which is no reason to lose the training.
  std::exception_ptr take_step() {
    const int step = trainer_.progress().step() + 1;
    world_.pulse().begin_step(step);
    const bool is_traced = std::ranges::count(config_.log().trace_steps(), step) > 0;
    if (is_traced) backend_.tracer()->begin();
    proto::Report step_report;
    const proto::StepReport& row = *step_report.mutable_step() = trainer_.step();
    const proto::RankTrace trace = is_traced ? backend_.tracer()->finish() : proto::RankTrace();
    step_seconds_ = row.step_seconds();
    accounts_.add(backend_.transport().take_account(), backend_.device().peak_bytes(), step_report);
    std::exception_ptr bad_validation;
    bool was_given_up = false;
    if (job_.validation_tokens() > 0 && evaluations_in(config_.train(), {step, step + 1}) > 0) {
      try {
        was_given_up = !evaluate(step_report);
      } catch (const JobError&) {
        bad_validation = std::current_exception();
      }
    }
    deliver(step_report);
    if (is_traced) send_trace(step, trace);
    if (was_given_up) {
      send([&](proto::Report& report) {
        report.set_event(fmt::format("eval    left out after step {}, as a stop is asked for{}", step,
                                     step == job_.last_step() ? "; `kerf eval` gives that loss" : ""));
      });
    }

    if (row.skipped()) stop_if_ruined();
    if (!std::isfinite(row.val_loss()))
      throw divergence(fmt::format("the validation loss after step {} is not finite", row.step()));
    if (const int skipped = trainer_.progress().skipped_in_a_row(); skipped >= config_.train().skip_limit()) {
      throw divergence(fmt::format("the gradient is not finite in {} in a row, up to step {}",
                                   counted(skipped, "step"), row.step()));
    }
    return bad_validation;
  }

  // One step, and what follows it. The report is empty unless that was the last.
  proto::EndReport advance() {
    const std::exception_ptr bad_validation = take_step();
    const int step = trainer_.progress().step();
    // With the accounts' reduction, these are all the hosts' collectives in an ordinary step.
    const auto flag = [](bool is_so) { return is_so ? 1.0 : 0.0; };
    std::array agreed{stop_requests_.poll(saver_.seconds_to_save()), flag(saver_.is_writing()),
                      flag(sink_failure_ != nullptr), flag(!trainer_.has_read_next_batch())};
    world_.all_reduce_max(agreed);
    const auto [stop_request, any_is_writing, has_sink_failed, any_lacks_batch] = agreed;
    if (has_sink_failed > 0) agree_on_delivery();
    trainer_.trust_next_batch(any_lacks_batch == 0);

    proto::EndReport end;
    if (step == job_.last_step() || stop_request > 0 || bad_validation) end.set_step(step);
    if (step < job_.last_step() && stop_request > 0) {
      end.set_stopped_by(stop_requests_.describe(stop_request));
      send([&](proto::Report& report) {
        report.set_event(
            fmt::format("stop    {} asks for a stop, so step {} is saved", end.stopped_by(), step));
      });
    }
    const bool saves = end.has_step() || is_save_due_in(config_.checkpoint(), {step, step + 1});
    if (saves || any_is_writing == 0) finish_save();
    if (saves) save(!end.has_step() && job_.plan().background_saves());
    if (bad_validation) std::rethrow_exception(bad_validation);
    if (!end.has_step() && is_save_near(step)) saver_.prepare();
    return end;
  }

  // A save of these very weights that is still under way is dropped, or it would prune the ones to go back
  // to.
  void stop_if_ruined() {
    if (!trainer_.has_ruined_weights()) return;
    const proto::Progress& now = trainer_.progress();
    const int last_update = now.step() - now.skipped_in_a_row();
    if (saver_.has_started() && saved_.step() >= last_update) world_.together([&] { saver_.finish(); });
    throw divergence(fmt::format(
        "since the update of step {}, the loss of samples that were sound is not finite{}", last_update,
        config_.train().exact() ? ", or an activation is beyond the range of train.exact" : ""));
  }

  void save(bool in_background) {
    const Pulse::Task task(world_.pulse(), "saving");
    if (const std::string mismatch = trainer_.find_unequal_copies(); !mismatch.empty()) {
      throw JobError(
          1,
          fmt::format("after step {}, {}. That points to faulty hardware, so the run was stopped without a "
                      "save; check that host's memory, or launch without it",
                      trainer_.progress().step(), mismatch));
    }
    if (!in_background) stop_if_ruined();  // otherwise the next step will tell, before the commit
    send([](proto::Report& report) { report.set_awaits_commit(true); });
    saved_ = trainer_.progress();
    saver_.start(RunFolder(config_.run().dir()).checkpoint(saved_.step()), in_background);
    if (!in_background) finish_save();
  }

  void finish_save() {
    if (!saver_.has_started()) return;
    const Pulse::Task task(world_.pulse(), "saving");
    proto::SaveReport own;
    world_.together([&] { own = saver_.finish(); });
    if (own.has_failure())
      own.set_failure(fmt::format("{} (rank {} on {})", own.failure(), world_.rank(), host_name()));
    *own.mutable_progress() = saved_;
    proto::SaveReport all = world_.reduce(std::move(own), join_saves);
    deliver(accounts_.flush());
    send([&](proto::Report& report) { *report.mutable_save() = std::move(all); });
  }

  const proto::Job& job_;
  const proto::Config& config_;
  const World& world_;
  const Backend& backend_;
  Trainer& trainer_;
  Saver& saver_;
  const ReportSink& sink_;
  StepAccounts accounts_;
  StopRequests stop_requests_;
  std::exception_ptr sink_failure_;  // on rank 0, until the others are told
  double step_seconds_ = 1;          // of the latest
  proto::Progress saved_;            // by the latest save that was started
};

// A failure to load is returned, not thrown: another checkpoint may be tried next, and neither a device nor a
// transport frees anything while an exception is in flight.
std::variant<Ending, std::exception_ptr> train_on(const Backend& backend, const proto::Job& job,
                                                  proto::Manifest resumed, const World& world,
                                                  const ReportSink& sink) {
  const Role role(job, world.rank(), backend.transport());
  std::unique_ptr<Trainer> trainer;
  std::unique_ptr<Saver> saver;
  set_up_together(job, world, role, [&] {
    trainer = std::make_unique<Trainer>(job, world, backend, role);
    saver = std::make_unique<Saver>(world, role.ownership.owned, backend.device(), trainer->store(),
                                    !is_on_gpus(job.config()), job.plan().background_saves());
  });
  try {
    const Pulse::Task task(world.pulse(), "loading its weights");
    world.together([&] { load_state(job, backend.device(), trainer->store(), std::move(resumed)); });
  } catch (const JobError&) {
    return std::current_exception();
  }
  trainer->gather_weights();
  return TrainingLoop(job, world, backend, *trainer, *saver, sink).run();
}

}  // namespace

Ending train(const proto::Job& job, proto::Manifest resumed, const World& world, const ReportSink& sink) {
  std::variant<Ending, std::exception_ptr> ending = Ending::done;
  if (job.start().step() < job.last_step())
    with_backend(job, world, [&](const Backend& backend) {
      ending = train_on(backend, job, std::move(resumed), world, sink);
    });
  if (const auto* failure = std::get_if<std::exception_ptr>(&ending)) std::rethrow_exception(*failure);
  return std::get<Ending>(ending);
}

}  // namespace kerf

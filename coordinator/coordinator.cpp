#include "coordinator/coordinator.h"

#include <utility>

#include "coordinator/config/writer.h"
#include "coordinator/display/overview.h"
#include "coordinator/planner/cluster_file.h"
#include "coordinator/planner/planner.h"
#include "coordinator/planner/replanning.h"
#include "coordinator/resume/branch_point.h"
#include "coordinator/resume/data_cursors.h"
#include "coordinator/resume/folder_care.h"
#include "coordinator/retention.h"
#include "coordinator/setup/cores.h"
#include "coordinator/setup/run_length.h"
#include "coordinator/watch/trace_file.h"
#include "core/error.h"
#include "core/units.h"
#include "model/lora.h"
#include "parallel/mpi/launcher.h"
#include "proto/json.h"

namespace kerf {
namespace {

RunSetup planned(RunSetup setup, const proto::Config& config, const proto::Cluster& cluster) {
  plan_run(setup, cluster);
  setup.text->keep();
  if (const auto note = idle_cores_note(cluster);
      note && !config.train().has_threads() && config.train().device() == proto::DEVICE_CPU)
    setup.notes.push_back(*note);
  if (const auto note = idle_tasks_note()) setup.notes.push_back(*note);
  return setup;
}

std::string describe_saving(const proto::Job& job) {
  const proto::CheckpointConfig& config = job.config().checkpoint();
  int64_t snapshot = 0;
  for (const proto::PipelineRank& rank : job.plan().pipeline_ranks())
    snapshot = std::max(snapshot, rank.snapshot_bytes());
  return fmt::format(
      "saves   {} {}{}", format_bytes(job.plan().checkpoint_bytes()),
      config.every() > 0 ? "every " + counted(config.every(), "step") : "at each stop",
      job.plan().background_saves()
          ? fmt::format(", in the background from a snapshot of {} a rank", format_bytes(snapshot))
          : ", while training waits");
}

RunFolder open_run_folder(RunSetup& setup) {
  RunFolder folder(setup.job.config().run().dir());
  make_folder(folder.root());
  make_folder(folder.checkpoints());
  append(setup.notes, tidy_run_folder(folder));
  if (setup.start.is_branch) forget_unsaved_steps(folder);
  record_cursor(folder, cursor_of(setup.job));
  return folder;
}

}  // namespace

Coordinator::Coordinator(BackendChoice backend, RunSetup setup, const fs::path& config_path,
                         const proto::Cluster& cluster, Pulse& pulse)
    : backend_(std::move(backend)),
      cluster_(cluster),
      pulse_(pulse),
      setup_(planned(std::move(setup), backend_.config, cluster)),
      folder_(open_run_folder(setup_)),
      log_(folder_.log()),
      metrics_(folder_.metrics(), job().start().step(),
               [this](int step, double loss) {
                 spikes_.add(loss);
                 losses_.add(step, loss);
               }),
      tensorboard_(folder_.tensorboard(), setup_.start.is_branch ? 0 : job().start().step()),
      committer_(job(), setup_.tokenizer_files, folder_, metrics_, log_, losses_, pulse),
      slow_ranks_(job(), cluster) {
  for (const int step : steps_before_new_data(folder_)) losses_.mark_new_data(step);
  if (job().start().step() < job().last_step()) {
    open_run(config_path);
    return;
  }
  if (job().has_resume_from() && job().start().step() == job().config().train().steps())
    keep_as_end_of_schedule(job().resume_from());
  write_notes();
  log_.write(fmt::format(
      "done    {} is at step {} already; to go on, raise {}", folder_.root().string(), job().start().step(),
      job().start().step() < job().config().train().steps() ? "or remove run.stop_after"
                                                            : length_key(backend_.config.train())));
}

void Coordinator::write_notes() const {
  for (const std::string& note : setup_.notes) log_.write("note    " + note);
}

void Coordinator::open_run(const fs::path& config_path) {
  // The user's own file may have that very name, and is never replaced.
  if (std::error_code absent;
      !fs::equivalent(config_path, folder_.config(), absent) && may_replace_config(folder_)) {
    write_atomically(folder_.config(), to_yaml(config_as_run(job())));
  }
  write_atomically(folder_.plan(), proto::to_json(job().plan(), 1) + "\n");
  if (cluster_.measured()) write_cluster(folder_.cluster(), cluster_);
  for (const std::string& line : describe_job(job(), cluster_)) log_.write(line);
  log_.write(describe_saving(job()));
  if (has_adapter(job().model())) committer_.store_base(setup_.start.resumed);
  write_notes();
  if (job().has_resume_from()) {
    log_.write(
        fmt::format("start   resuming after step {} from {}", job().start().step(), job().resume_from()));
  } else {
    log_.write(
        fmt::format("start   {} has no checkpoint, so starting at step 1 with {}", folder_.root().string(),
                    job().has_weights_from() ? "the weights of " + job().weights_from() : "new weights"));
  }
}

void Coordinator::receive(const proto::Report& report) {
  if (report.has_ready()) on_ready(report.ready());
  if (report.has_step()) on_step(report);
  if (report.has_accounts()) on_accounts(report.accounts());
  if (report.has_trace()) on_trace(report.trace());
  if (report.has_save()) committer_.start(report.save(), accounts_.to_json());
  if (report.awaits_commit()) committer_.wait();
  if (report.has_event()) log_.write(report.event());
  if (report.has_end()) on_end(report.end());
}

void Coordinator::on_ready(const proto::ReadyReport& ready) {
  setup_.start.source.reset();  // its run may prune it now
  peak_ = find_peak(cluster_, job(), ready.cpu_peak_flops());
  log_.write("device  " + backend_.explanation);
  log_.write("kernels " + ready.device() + (job().config().train().exact() ? "; sums are exact" : ""));
  log_.write(describe_peak(peak_));
  step_lines_ = std::make_unique<StepLines>(job());
}

void Coordinator::on_trace(const proto::TraceReport& trace) {
  background_.add([this, kept = std::make_shared<proto::TraceReport>(trace)] {
    const Pulse::Helper helper(pulse_);
    const fs::path path = folder_.traces() / fmt::format("step-{:08}.json", kept->step());
    try {
      write_trace(path, *kept);
      log_.write(fmt::format("trace   {}, for Perfetto", path.string()));
    } catch (const std::exception& failure) {
      log_.write(
          fmt::format("failed  the trace of step {} was not written: {}", kept->step(), failure.what()));
    }
  });
}

void Coordinator::on_step(const proto::Report& report) {
  proto::StepReport row = report.step();
  losses_.add(row.step(), row.loss());
  const std::optional<double> usual_loss = spikes_.add(row.loss());
  if (usual_loss) row.set_spike(true);
  if (peak_)
    row.set_peak_share(job().plan().step_flops() *
                       whole_steps_in(job().config().train(), {row.step(), row.step() + 1}) /
                       row.step_seconds() / peak_->flops);
  metrics_.append(row);
  tensorboard_.append(row);
  for (const std::string& line : step_lines_->add(row, usual_loss, report.eval_seconds())) log_.write(line);
  if (const auto line = prediction_check_.add(job(), row)) {
    log_.write(*line);
    if (row.step() < job().last_step()) advise_on_layout();
  }
  log_.show(step_lines_->bar());
}

void Coordinator::on_accounts(const proto::AccountsReport& accounts) {
  accounts_.add(accounts);
  if (step_lines_->is_on_ramp()) return;  // where replicas have other shares than the plan gives them
  for (const std::string& line : slow_ranks_.add(accounts)) log_.write(line);
}

void Coordinator::advise_on_layout() {
  background_.add([this, measured = prediction_check_.typical_step()] {
    const Pulse::Helper helper(pulse_);
    if (const auto line = replan_for(measured, job(), cluster_)) log_.write("check   " + *line);
  });
}

void Coordinator::on_end(const proto::EndReport& end) {
  if (const auto failure = committer_.finish()) {
    const auto newest = folder_.newest_checkpoint();
    throw Error("step {}, the last, was not saved: {}. The same command will start {}", end.step(), *failure,
                newest ? "from " + newest->string() : "over");
  }
  committer_.release_base();
  std::error_code absent;
  fs::remove(folder_.stop_file(), absent);
  background_.finish();
  log_.show(std::nullopt);
  for (const std::string& line : accounts_.describe()) log_.write(line);
  for (const std::string& line : step_lines_->summary(end.peak_bytes())) log_.write(line);
  const char* how = end.step() < job().config().train().steps() ? "stopped as asked at" : "finished at";
  log_.write(fmt::format("done    {} step {}, after {}{}", how, end.step(),
                         format_duration(step_lines_->seconds()),
                         end.has_stopped_by() ? "; the same command goes on" : ""));
  log_.finish_file();
}

}  // namespace kerf

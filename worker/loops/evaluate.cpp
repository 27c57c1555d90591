#include "worker/loops/evaluate.h"

#include <cmath>

#include "worker/input/job_data.h"
#include "worker/runtime/rank_model.h"
#include "worker/state/state_files.h"

namespace kerf {

proto::EvalReport evaluate(const proto::Job& job, const World& world) {
  proto::EvalReport report;
  with_backend(job, world, [&](const Backend& backend) {
    const Role role(job, world.rank(), backend.transport());
    std::unique_ptr<Samples> samples;
    std::unique_ptr<RankModel> model;
    set_up_together(job, world, role, [&] {
      samples = std::make_unique<Samples>(open_data(job).validation);
      model = std::make_unique<RankModel>(job, world, backend, role, ParameterStore::Contents::weights_only);
      const Pulse::Task task(world.pulse(), "loading its weights");
      load_weights(*reopen_model(job.weights_from()), backend.device(), model->runtime().store);
    });
    report.set_loss(model->mean_loss(*samples, {0, samples->count()}));
    report.set_tokens(model->targets());
  });
  if (!std::isfinite(report.loss())) {
    throw JobError(1, fmt::format("the loss is {}; the weights of {} are damaged, or its training diverged",
                                  report.loss(), job.weights_from()));
  }
  report.set_perplexity(std::exp(report.loss()));
  return report;
}

}  // namespace kerf

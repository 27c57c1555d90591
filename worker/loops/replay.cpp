#include "worker/loops/replay.h"

#include "worker/loops/trainer.h"
#include "worker/observe/step_accounts.h"
#include "worker/state/state_files.h"

namespace kerf {

void replay(const proto::Job& job, proto::Manifest resumed, const World& world,
            const std::function<void(const std::string& kernels)>& on_ready,
            const std::function<bool(const proto::StepReport&)>& goes_on) {
  with_backend(job, world, [&](const Backend& backend) {
    const Role role(job, world.rank(), backend.transport());
    std::unique_ptr<Trainer> trainer;
    set_up_together(job, world, role, [&] {
      trainer = std::make_unique<Trainer>(job, world, backend, role);
      const Pulse::Task task(world.pulse(), "loading its weights");
      load_state(job, backend.device(), trainer->store(), std::move(resumed));
    });
    trainer->gather_weights();
    const Pulse::Task task(world.pulse(), "replaying");
    if (world.rank() == 0) on_ready(backend.device().description());
    StepAccounts accounts(world);
    for (bool is_wanted = true; is_wanted && trainer->progress().step() < job.last_step();) {
      world.pulse().begin_step(trainer->progress().step() + 1);
      proto::Report report;
      *report.mutable_step() = trainer->step();
      accounts.add(backend.transport().take_account(), backend.device().peak_bytes(), report);
      is_wanted = !world.broadcast(world.rank() == 0 && goes_on(report.step()) ? "on" : "").empty();
    }
    trainer->finish();
  });
}

}  // namespace kerf

#include "worker/backend/backend.h"

#include <tuple>

#include "model/stage.h"
#include "parallel/mpi/mpi_transport.h"
#include "worker/backend/self_check.h"
#include "worker/backend/staged_transport.h"
#include "worker/backend/watched_gpu.h"
#include "worker/kernels/cpu/cpu_device.h"
#include "worker/kernels/cpu/processor.h"

namespace kerf {
namespace {

bool nccl_sms_agree(const World& world) {
  const auto [most, least] = nccl_sm_overrides();
  std::array<double, 4> extremes{1.0 * most, -1.0 * most, 1.0 * least, -1.0 * least};
  world.all_reduce_max(extremes);
  return extremes[0] == -extremes[1] && extremes[2] == -extremes[3];
}

}  // namespace

std::unique_ptr<GpuDevice> open_gpu(const proto::Config& config, int rank_on_host) {
  const bool may_vary = config.train().attention() == proto::ATTENTION_KERNEL_AUTO && !config.train().exact();
  return load_gpu_plugin().open({.rank_on_host = rank_on_host,
                                 .library_attention = may_vary,
                                 .repeats_bits = !may_vary || compute_type(config) == DType::float32,
                                 .cache = DiskCache::user_folder()});
}

RankPlace place_in(const World& world) {
  RankPlace place{world.rank(), {0}};
  for (int rank = 1; rank < world.size(); ++rank)
    place.hosts.push_back(place.hosts.back() + (world.share_a_host(rank, rank - 1) ? 0 : 1));
  return place;
}

Backend::Backend(const proto::Job& job, const World& world) : between_hosts_(make_mpi_transport(world)) {
  const proto::Config& config = job.config();
  if (config.train().device() == proto::DEVICE_CPU) {
    if (config.train().has_instruction_set()) cpu::limit_instruction_set(config.train().instruction_set());
    device_ = make_cpu_device(job.plan().threads(world.rank()), /*gives_way=*/true);
  } else {
    open_gpu_and_transport(config, world);
  }
  if (!config.log().trace_steps().empty()) tracer_ = std::make_unique<Tracer>(world, *device_);
  accountant_ = std::make_unique<Accountant>(*device_, between_devices_ ? *between_devices_ : *between_hosts_,
                                             world.pulse(), tracer_.get());
}

void Backend::open_gpu_and_transport(const proto::Config& config, const World& world) {
  const Pulse::Wait wait(world.pulse(), Waits::for_gpu);
  std::unique_ptr<GpuDevice> gpu = open_gpu(config, world.rank_on_host());
  const std::string checked =
      check_gpu_once(gpu->passed_checks(), world.rank_on_host(), compute_type(config));
  if (config.parallel().transport() == proto::TRANSPORT_NCCL)
    between_devices_ = gpu->make_transport(*between_hosts_, place_in(world));
  device_ = watch_gpu(std::move(gpu), world.pulse(), checked);
  if (!between_devices_) between_devices_ = make_staged_transport(*device_, *between_hosts_, world.rank());
}

void with_backend(const proto::Job& job, const World& world,
                  const std::function<void(const Backend&)>& work) {
  const bool is_agreed =
      job.config().parallel().transport() != proto::TRANSPORT_NCCL || nccl_sms_agree(world);
  std::unique_ptr<Backend> backend;
  world.together([&] {
    if (!is_agreed) {
      throw InputError(
          "the ranks differ in NCCL_MAX_CTAS or NCCL_MIN_NCHANNELS, and NCCL would hang; pass them to all "
          "ranks with mpirun -x");
    }
    backend = std::make_unique<Backend>(job, world);
  });
  try {
    work(*backend);
  } catch (const JobError&) {
    throw;
  } catch (...) {
    // Closing it would wait for ranks that know nothing of this failure, and the job is about to be aborted.
    if (world.size() > 1) std::ignore = backend.release();
    throw;
  }
  const Pulse::Task task(world.pulse(), "closing its device");
  const Pulse::Wait wait(world.pulse(), "the closing of a group");  // NCCL's may spin
  backend.reset();
}

}  // namespace kerf

#pragma once

#include <functional>
#include <memory>

#include "parallel/mpi/world.h"
#include "parallel/transport.h"
#include "proto/plan.pb.h"
#include "worker/backend/gpu_plugin.h"
#include "worker/observe/accountant.h"

namespace kerf {

std::unique_ptr<GpuDevice> open_gpu(const proto::Config& config, int rank_on_host);

RankPlace place_in(const World& world);

// The device and the transport that a plan names. Making one waits for no other rank.
class Backend {
 public:
  Backend(const proto::Job& job, const World& world);

  Device& device() const { return *device_; }
  Accountant& transport() const { return *accountant_; }
  // Null unless the job traces some step.
  Tracer* tracer() const { return tracer_.get(); }

 private:
  void open_gpu_and_transport(const proto::Config& config, const World& world);

  std::unique_ptr<Transport> between_hosts_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Transport> between_devices_;  // none on the CPU
  std::unique_ptr<Tracer> tracer_;
  std::unique_ptr<Accountant> accountant_;
};

// Every rank calls this, to run `work` on its back end.
void with_backend(const proto::Job& job, const World& world, const std::function<void(const Backend&)>& work);

}  // namespace kerf

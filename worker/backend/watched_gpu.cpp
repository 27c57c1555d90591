#include "worker/backend/watched_gpu.h"

#include <utility>

namespace kerf {
namespace {

class WatchedGpu final : public Device {
 public:
  WatchedGpu(std::unique_ptr<Device> gpu, Pulse& pulse, std::string note)
      : gpu_(std::move(gpu)), pulse_(pulse), note_(std::move(note)) {}

  std::string description() const override { return gpu_->description() + "; " + note_; }
  std::unique_ptr<DeviceClock> make_clock() override { return gpu_->make_clock(); }
  DeviceMemory allocate(int64_t bytes) override { return call(&Device::allocate, bytes); }
  int64_t peak_bytes() override { return call(&Device::peak_bytes); }
  void upload(const void* host, const Tensor& to) override { call(&Device::upload, host, to); }
  void download(const Tensor& from, void* host) override { call(&Device::download, from, host); }
  void zero(const Tensor& tensor) override { call(&Device::zero, tensor); }
  void prepare(const Graph& graph) override { call(&Device::prepare, graph); }
  void run(const Kernel& kernel, const Frame& frame) override { call(&Device::run, kernel, frame); }
  void add_squares(const Tensor& x, const Tensor& total) override { call(&Device::add_squares, x, total); }
  void add_squares_exactly(const Tensor& x, const SquareLimbs& limbs, const Tensor& totals) override {
    call(&Device::add_squares_exactly, x, limbs, totals);
  }
  void add_checksum(const SliceChecksum& slice) override { call(&Device::add_checksum, slice); }
  void update(const AdamW& step) override { call(&Device::update, step); }
  void take_momentum(const MuonMomentum& step) override { call(&Device::take_momentum, step); }
  void orthogonalize(const NewtonSchulz& work) override { call(&Device::orthogonalize, work); }
  void descend(const MuonDescent& step) override { call(&Device::descend, step); }

 private:
  template <class Result, class... Parameters>
  Result call(Result (Device::*method)(Parameters...), const auto&... arguments) {
    const Pulse::Wait wait(pulse_, Waits::for_gpu);
    return (*gpu_.*method)(arguments...);
  }

  std::unique_ptr<Device> gpu_;
  Pulse& pulse_;
  std::string note_;
};

}  // namespace

std::unique_ptr<Device> watch_gpu(std::unique_ptr<Device> gpu, Pulse& pulse, const std::string& note) {
  return std::make_unique<WatchedGpu>(std::move(gpu), pulse, note);
}

}  // namespace kerf

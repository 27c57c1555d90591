#include "worker/kernels/cpu/cpu_device.h"

#include <omp.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <exception>
#include <optional>

#include "core/error.h"
#include "core/stopwatch.h"
#include "core/units.h"
#include "worker/kernels/cpu/kernels.h"
#include "worker/kernels/cpu/matmul/bfloat16_matmuls.h"
#include "worker/kernels/cpu/processor.h"
#include "worker/kernels/cpu/resident_memory.h"
#include "worker/kernels/cpu/team_size.h"

namespace kerf {
namespace {

class HostClock final : public DeviceClock {
 public:
  void mark() override { marks_.push_back(stopwatch_.seconds()); }

  std::vector<double> take_intervals() override {
    std::vector<double> intervals(marks_.size() - 1);
    for (size_t i = 0; i < intervals.size(); ++i) intervals[i] = marks_[i + 1] - marks_[i];
    marks_.clear();
    return intervals;
  }

 private:
  Stopwatch stopwatch_;
  std::vector<double> marks_;
};

class CpuDevice final : public Device {
 public:
  CpuDevice(int threads, bool gives_way) : threads_(threads), in_bfloat16_(threads) {
    if (gives_way) governor_.emplace(threads);
    reserve_workspace(threads * cpu::kMatmulThreadFloats);
  }

  std::string description() const override {
    return fmt::format("{} kernels, {}", cpu::instruction_set(), counted(threads_, "thread"));
  }

  std::unique_ptr<DeviceClock> make_clock() override { return std::make_unique<HostClock>(); }

  DeviceMemory allocate(int64_t bytes) override { return allocate_on_host(bytes); }

  int64_t peak_bytes() override { return peak_resident_bytes(); }

  void upload(const void* host, const Tensor& to) override { std::memcpy(to.data, host, to.bytes()); }
  void download(const Tensor& from, void* host) override {
    for_shares(from.bytes(), [&](Range bytes) {
      std::memcpy(static_cast<std::byte*>(host) + bytes.begin, from.data + bytes.begin, bytes.size());
    });
  }
  void zero(const Tensor& tensor) override {
    for_shares(tensor.bytes(), [&](Range bytes) { std::memset(tensor.data + bytes.begin, 0, bytes.size()); });
  }

  void prepare(const Graph& graph) override {
    ensure(graph.compute() == DType::float32 || (cpu_has_bfloat16() && !graph.is_exact()),
           "the CPU has no {} kernels", name_of(graph.compute()));
    reserve_workspace(cpu::workspace_floats(graph, threads_));
  }

  void run(const Kernel& kernel, const Frame& frame) override {
    const cpu::Call call = call_on(frame);
    std::visit([&](const auto& op) { cpu::run(op, call); }, kernel);
  }

  void add_squares(const Tensor& x, const Tensor& total) override {
    *total.row<double>(0) += cpu::sum_of_squares(x);
  }
  void add_squares_exactly(const Tensor& x, const SquareLimbs& limbs, const Tensor& totals) override {
    cpu::add_squares_exactly(x, limbs, totals);
  }
  void add_checksum(const SliceChecksum& slice) override { cpu::add_checksum(slice); }
  void update(const AdamW& step) override { cpu::update(step); }
  void take_momentum(const MuonMomentum& step) override { cpu::take_momentum(step); }
  void orthogonalize(const NewtonSchulz& work) override {
    cpu::orthogonalize(work, call_on(Frame(0, /*is_exact=*/true)));
  }
  void descend(const MuonDescent& step) override { cpu::descend(step); }

 private:
  // Long copies are shared among the threads.
  template <class Body>
  void for_shares(int64_t bytes, const Body& body) const {
    constexpr int64_t kShareBytes = 1 << 20;
    const int64_t shares = std::clamp<int64_t>(bytes / kShareBytes, 1, threads_);
#pragma omp parallel for if (shares > 1)
    for (int64_t index = 0; index < shares; ++index) body(share(bytes, shares, index));
  }

  cpu::Call call_on(const Frame& frame) {
    if (governor_) governor_->adjust();
    return {frame, reinterpret_cast<float*>(workspace_.get()), in_bfloat16_, searches_, threads_};
  }

  void reserve_workspace(int64_t floats) {
    if (floats <= workspace_floats_) return;
    workspace_ = allocate(floats * size_of(DType::float32));
    workspace_floats_ = floats;
  }

  int threads_;
  cpu::NoDenormals no_denormals_;
  cpu::Bfloat16Matmuls in_bfloat16_;
  std::optional<cpu::TeamGovernor> governor_;
  cpu::BlockingSearches searches_;
  DeviceMemory workspace_;
  int64_t workspace_floats_ = 0;
};

}  // namespace

DeviceMemory allocate_on_host(int64_t bytes) {
  if (bytes == 0) return nullptr;
  void* memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    throw OutOfMemory("the host", bytes, ::sysconf(_SC_AVPHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  ::madvise(memory, bytes, MADV_HUGEPAGE);  // only a hint
  return {static_cast<std::byte*>(memory), [bytes](std::byte* start) {
            // After a failure an exchange may still be writing here, until the process ends.
            if (std::uncaught_exceptions() == 0) ::munmap(start, bytes);
          }};
}

std::unique_ptr<Device> make_cpu_device(int threads, bool gives_way) {
  cpu::limit_instruction_set();
  omp_set_dynamic(0);
  omp_set_num_threads(threads);
  return std::make_unique<CpuDevice>(threads, gives_way);
}

}  // namespace kerf

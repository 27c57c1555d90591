#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/tensor.h"
#include "core/units.h"
#include "model/graph/graph.h"
#include "model/graph/newton_schulz.h"
#include "worker/optim/adamw.h"
#include "worker/optim/muon.h"
#include "worker/optim/square_limbs.h"
#include "worker/state/slice_checksum.h"

namespace kerf {

// Where a program's values lie, for one micro-batch.
class Frame {
 public:
  explicit Frame(size_t values, bool is_exact = false) : tensors_(values), is_exact_(is_exact) {}

  // kNoValue gives a null tensor.
  Tensor operator[](ValueId id) const { return id == kNoValue ? Tensor{} : tensors_[id]; }
  void bind(ValueId id, const Tensor& tensor) { tensors_[id] = tensor; }

  // The host's copy of the micro-batch's BatchColumns, for kernels whose launch depends on them.
  std::span<const int32_t> host_batch() const { return host_batch_; }
  void bind_host_batch(std::span<const int32_t> rows) { host_batch_ = rows; }

  // Then no bit of a row's or a head's result may depend on how many others there are, or on the threads.
  bool is_exact() const { return is_exact_; }
  float units_in_one(Grid grid) const { return kerf::units_in_one(grid, targets_); }
  void bind_targets(int64_t targets) { targets_ = targets; }

 private:
  std::vector<Tensor> tensors_;
  bool is_exact_;
  int64_t targets_ = 1;
  std::span<const int32_t> host_batch_;
};

class OutOfMemory : public Error {
 public:
  explicit OutOfMemory(const std::string& where, int64_t wanted, int64_t free)
      : Error("out of memory on {}: a buffer of {} was wanted, and {} was free", where, format_bytes(wanted),
              format_bytes(free)) {}
};

using DeviceMemory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// Times a device's work, as the device sees it.
class DeviceClock {
 public:
  virtual ~DeviceClock() = default;

  // The point after all that has been issued so far.
  virtual void mark() = 0;
  // The seconds from each mark to the next, once the device has passed them all. It then starts afresh.
  virtual std::vector<double> take_intervals() = 0;
};

// A back end. Its work runs in the order that it is issued, and may still be running when a call returns:
// only `download` waits. Kernels never allocate.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string description() const = 0;

  virtual std::unique_ptr<DeviceClock> make_clock() = 0;

  // Zeroed, and aligned to kAlignment. Throws OutOfMemory.
  virtual DeviceMemory allocate(int64_t bytes) = 0;
  // The most memory in use so far, libraries' included: the process's on a CPU, and the whole card's on a
  // GPU, where it is looked at only in these calls.
  virtual int64_t peak_bytes() = 0;
  // These three take contiguous tensors. The host's memory is free again when they return.
  virtual void upload(const void* host, const Tensor& to) = 0;
  virtual void download(const Tensor& from, void* host) = 0;
  virtual void zero(const Tensor& tensor) = 0;

  // Reserves what the graph's kernels need. It comes before any of them runs, but for a matmul.
  virtual void prepare(const Graph& graph) = 0;
  virtual void run(const Kernel& kernel, const Frame& frame) = 0;

  // total, a float64, += the sum of the squares of the contiguous x.
  virtual void add_squares(const Tensor& x, const Tensor& total) = 0;
  // The same for a float64 a limb.
  virtual void add_squares_exactly(const Tensor& x, const SquareLimbs& limbs, const Tensor& totals) = 0;
  virtual void add_checksum(const SliceChecksum& slice) = 0;
  virtual void update(const AdamW& step) = 0;
  virtual void take_momentum(const MuonMomentum& step) = 0;
  virtual void orthogonalize(const NewtonSchulz& work) = 0;
  virtual void descend(const MuonDescent& step) = 0;
};

}  // namespace kerf

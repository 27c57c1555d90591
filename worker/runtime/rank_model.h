#pragma once

#include <functional>
#include <optional>

#include "worker/backend/backend.h"
#include "worker/input/batch.h"
#include "worker/input/read_ahead.h"
#include "worker/runtime/executor.h"
#include "worker/runtime/role.h"

// What training and evaluation share.
namespace kerf {

// One rank's part of the model, which load_state must fill, and the passes over it. Making one waits for
// no other rank; all ranks call its methods together. Samples that it is given must outlive it.
class RankModel {
 public:
  // What the host reads of a step. The first two are all-reduced over all ranks.
  struct Totals {
    double loss = 0;
    double gradient_squares = 0;
    alignas(double) uint32_t digest = 0;  // this rank's term
  };

  RankModel(const proto::Job& job, const World& world, const Backend& backend, const Role& role,
            ParameterStore::Contents contents, Diagnostics* diagnostics = nullptr,
            const Tensor& expert_loads = {});

  const Runtime& runtime() const { return runtime_; }

  // In rounds of train.batch. Every rank takes part in every round, though
  // its share may be empty.
  double mean_loss(const Samples& samples, Range numbers);
  // None if `gives_up` says so, on all ranks alike. It is asked before each round, with the rounds left.
  using GivesUp = std::function<bool(int64_t rounds)>;
  std::optional<double> mean_loss_unless(const GivesUp& gives_up, const Samples& samples, Range numbers);
  // Clears the totals, runs this replica's share of the samples forward and backward, and completes the
  // gradients. Not for weights alone. The samples of the `next` call are read meanwhile.
  void find_gradients(const Samples& samples, Range numbers, Range next);

  // Whether those are read, and sound. If all ranks agree that theirs are, they say so in the second call,
  // and the next step need not agree on it again.
  bool has_read_next_batch() { return reader_.has_read(share_of(next_step_)); }
  void trust_next_batch(bool is_read_everywhere) { is_next_batch_trusted_ = is_read_everywhere; }
  // After an update. The weights are whole again as the next pass comes to each, or after the second call.
  void start_all_gathers();
  void wait_for_all_gathers();
  // On all ranks together, in the latest step or evaluation.
  int64_t targets() const { return targets_; }
  double mean_over_targets(double total) const {
    return total / static_cast<double>(std::max<int64_t>(1, targets_));
  }

  // Where those totals are on the device.
  Tensor gradient_squares() const { return totals_.col_slice({1, 2}); }
  Tensor digest() const { return Tensor::dense(totals_.col_slice({2, 3}).data, DType::int32, 1, 1); }
  void all_reduce_totals() const;
  Totals read_totals() const;

 private:
  Executor make_executor(bool training) const;
  Executor& training();
  void run(Executor& executor, BatchOrder now, BatchOrder next);
  BatchOrder share_of(BatchOrder order) const;

  const proto::Job& job_;
  const World& world_;
  const Role& role_;
  Device& device_;
  Accountant& accountant_;
  ParameterStore store_;
  DeviceMemory totals_memory_;
  Tensor totals_;
  Runtime runtime_;
  Batch batch_;
  ReadAhead reader_;
  BatchOrder next_step_;
  bool is_next_batch_trusted_ = false;
  int64_t targets_ = 0;
  std::optional<Executor> training_;
  Executor evaluation_;
  DeviceMemory arena_;
};

// World::together for work that allocates: if memory runs out, the error says what would need less.
void set_up_together(const proto::Job& job, const World& world, const Role& role,
                     const std::function<void()>& work);

}  // namespace kerf

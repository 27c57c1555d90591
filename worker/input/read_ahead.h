#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "core/random.h"
#include "data/samples.h"
#include "model/graph/context_rank.h"
#include "parallel/pulse.h"

namespace kerf {

// Some samples by their numbers. With no samples, it is none.
struct BatchOrder {
  const Samples* samples = nullptr;
  Range numbers;
  float loss_weight = 1;  // of each target
  float sequence_weight = 1;

  bool operator==(const BatchOrder&) const = default;
};

// Reads a batch on a thread of its own while the one before is at work. The samples must outlive it.
class ReadAhead {
 public:
  ReadAhead(int64_t most_tokens, uint64_t seed, Pulse& pulse, ContextRank context_rank = {});

  // A row of BatchColumns for each of this rank's tokens of `now`, valid until the next call. It starts on
  // `next`, whose faults are thrown only if that is then taken.
  std::span<int32_t> take(const BatchOrder& now, const BatchOrder& next);
  // Whether taking that now would neither wait nor throw.
  bool has_read(const BatchOrder& order);

 private:
  void serve(const std::stop_token& stop, Pulse& pulse);
  void fill();
  void start(const BatchOrder& order);
  void await(std::unique_lock<std::mutex>& lock);

  Random noise_;
  ContextRank context_rank_;
  std::vector<int32_t> taken_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool is_reading_ = false;  // while so, what follows is the thread's
  BatchOrder order_;
  Sample sample_;
  std::vector<int32_t> rows_;
  std::exception_ptr failure_;
  std::jthread thread_;
};

}  // namespace kerf

#include "worker/input/read_ahead.h"

#include <bit>
#include <utility>

#include "model/graph/value.h"
#include "worker/input/batch.h"

namespace kerf {

ReadAhead::ReadAhead(int64_t most_tokens, uint64_t seed, Pulse& pulse, ContextRank context_rank)
    : noise_(seed, "dropout"),
      context_rank_(context_rank),
      taken_(most_tokens * BatchColumns::kCount),
      rows_(taken_.size()),
      thread_([this, &pulse](const std::stop_token& stop) { serve(stop, pulse); }) {}

void ReadAhead::serve(const std::stop_token& stop, Pulse& pulse) {
  const Pulse::Helper helper(pulse);
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return is_reading_; })) {
    lock.unlock();
    try {
      fill();
    } catch (...) {
      failure_ = std::current_exception();
    }
    lock.lock();
    is_reading_ = false;
    changed_.notify_all();
  }
}

void ReadAhead::fill() {
  rows_.clear();
  for (int64_t number = order_.numbers.begin; number < order_.numbers.end; ++number) {
    order_.samples->read(number, sample_);
    const int64_t seq_len = std::ssize(sample_.positions);
    for (const Range chunk : context_rank_.chunks_of(seq_len)) {
      for (auto place = static_cast<int32_t>(chunk.begin); place < chunk.end; ++place) {
        rows_.resize(rows_.size() + BatchColumns::kCount);
        const std::span<int32_t> row = std::span(rows_).last(BatchColumns::kCount);
        describe_token(row, sample_.ids[place], place, sample_.positions[place]);
        describe_target(row, sample_.ids[place + 1], sample_.is_target[place + 1] ? order_.loss_weight : 0);
        row[BatchColumns::kSequenceWeight.begin] =
            std::bit_cast<int32_t>(sample_.is_padding[place] ? 0 : order_.sequence_weight);
        row[BatchColumns::kNoise.begin] = static_cast<int32_t>(noise_.bits(number * seq_len + place));
      }
    }
  }
}

void ReadAhead::start(const BatchOrder& order) {
  order_ = order;
  failure_ = nullptr;
  is_reading_ = true;
  changed_.notify_all();
}

void ReadAhead::await(std::unique_lock<std::mutex>& lock) {
  changed_.wait(lock, [&] { return !is_reading_; });
}

bool ReadAhead::has_read(const BatchOrder& order) {
  const std::lock_guard lock(mutex_);
  return !is_reading_ && order_ == order && !failure_;
}

std::span<int32_t> ReadAhead::take(const BatchOrder& now, const BatchOrder& next) {
  std::unique_lock lock(mutex_);
  await(lock);
  if (order_ != now) {
    start(now);
    await(lock);
  }
  const std::exception_ptr failure = failure_;
  std::swap(taken_, rows_);
  start(next);
  if (failure) std::rethrow_exception(failure);
  return taken_;
}

}  // namespace kerf

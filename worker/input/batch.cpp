#include "worker/input/batch.h"

#include <bit>

#include "core/error.h"

namespace kerf {

void describe_token(std::span<int32_t> row, int64_t id, int32_t place, int32_t position) {
  row[BatchColumns::kToken.begin] = static_cast<int32_t>(id);
  row[BatchColumns::kPosition.begin] = position;
  row[BatchColumns::kVisibleKeys.begin] = place - position;
  row[BatchColumns::kVisibleKeys.begin + 1] = place + 1;
  row[BatchColumns::kSequenceWeight.begin] = std::bit_cast<int32_t>(1.0F);
}

void describe_target(std::span<int32_t> row, int64_t id, float loss_weight) {
  row[BatchColumns::kTarget.begin] = static_cast<int32_t>(id);
  row[BatchColumns::kLossWeight.begin] = std::bit_cast<int32_t>(loss_weight);
}

int64_t count_targets(std::span<const int32_t> rows) {
  int64_t count = 0;
  for (size_t at = BatchColumns::kLossWeight.begin; at < rows.size(); at += BatchColumns::kCount)
    count += rows[at] != 0 ? 1 : 0;
  return count;
}

void weigh_targets(std::span<int32_t> rows, float loss_weight) {
  for (size_t at = BatchColumns::kLossWeight.begin; at < rows.size(); at += BatchColumns::kCount) {
    if (rows[at] != 0) rows[at] = std::bit_cast<int32_t>(loss_weight);
  }
}

void put_targets_first(std::span<int32_t> rows) {
  const auto tokens = static_cast<int32_t>(std::ssize(rows) / BatchColumns::kCount);
  const auto at = [&](int64_t token, Range column) -> int32_t& {
    return rows[token * BatchColumns::kCount + column.begin];
  };
  int32_t next_target = 0;
  auto next_other = static_cast<int32_t>(count_targets(rows));
  for (int32_t token = 0; token < tokens; ++token) {
    const bool is_target = at(token, BatchColumns::kLossWeight) != 0;
    const int32_t slot = is_target ? next_target++ : next_other++;
    at(token, BatchColumns::kSlot) = slot;
    at(slot, BatchColumns::kTokenInSlot) = token;
    if (!is_target) continue;
    // Its slot is its own row, or an earlier one that has no weight by now.
    for (const Range column : {BatchColumns::kTarget, BatchColumns::kLossWeight})
      std::swap(at(token, column), at(slot, column));
  }
}

Batch::Batch(Device& device, int64_t most_tokens)
    : device_(device),
      most_tokens_(most_tokens),
      memory_(device.allocate(most_tokens * BatchColumns::kCount * size_of(DType::int32))) {}

Tensor Batch::load_rows(std::span<const int32_t> rows) {
  const int64_t tokens = std::ssize(rows) / BatchColumns::kCount;
  ensure(tokens <= most_tokens_, "a batch outgrows its buffer");
  const Tensor batch = Tensor::dense(memory_.get(), DType::int32, tokens, BatchColumns::kCount);
  device_.upload(rows.data(), batch);
  return batch;
}

Tensor Batch::load(std::span<const int32_t> ids, int32_t first_position) {
  generated_rows_.resize(ids.size() * BatchColumns::kCount);
  for (int32_t index = 0; index < std::ssize(ids); ++index) {
    const int32_t position = first_position + index;
    describe_token(std::span(generated_rows_).subspan(index * BatchColumns::kCount), ids[index], position,
                   position);
  }
  return load_rows(generated_rows_);
}

}  // namespace kerf

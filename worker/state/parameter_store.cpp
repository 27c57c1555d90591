#include "worker/state/parameter_store.h"

#include "core/error.h"

namespace kerf {

ParameterStore::ParameterStore(Device& device, StateLayout layout, DType compute, Contents contents,
                               bool is_exact)
    : layout_(std::move(layout)), compute_(compute), trains_(contents == Contents::training_state) {
  for (const State kind : kAllStates) {
    if (trains_ || kind == State::weight)
      states_.at(static_cast<size_t>(kind)) = device.allocate(all(kind).bytes());
  }
  if (trains_) gradients_ = device.allocate(all_gradients().bytes());
  if (trains_ && is_exact) sums_ = device.allocate(layout_.gradient_size() * size_of(DType::float64));
  if (compute == DType::bfloat16) copy_ = device.allocate(compute_copy().bytes());
}

Tensor ParameterStore::all(State state) const {
  int64_t size = is_compact(state) ? layout_.compact_size(state) : layout_.held_size();
  if (state == State::weight && compute_ != DType::float32) size = layout_.master_size(trains_);
  return Tensor::dense(states_.at(static_cast<size_t>(state)).get(), DType::float32, 1, size);
}

bool ParameterStore::keeps(State state, const Bucket& bucket) const {
  if (state != State::weight) return has_state(bucket.update, state);
  return compute_ == DType::float32 || bucket.has_master(trains_);
}

Tensor ParameterStore::part(const Tensor& all, const Bucket& bucket, Range elements, int64_t cols) const {
  ensure(!layout_.shards_weights() || bucket.own_elements().contains(elements),
         "another rank holds that part of {}", parameters()[bucket.parameters.front()].name);
  return Tensor::dense(all.col_slice(layout_.held_elements(bucket, elements)).data, all.dtype,
                       elements.size() / cols, cols);
}

Tensor ParameterStore::part(const Tensor& all, size_t parameter) const {
  return part(all, layout_.first_bucket_of(parameter), layout_.elements_of(parameter),
              parameters()[parameter].cols());
}

Tensor ParameterStore::part(const Tensor& all, const Holding& holding) const {
  const Bucket& bucket = layout_.buckets()[layout_.bucket_of(holding)];
  return part(all, bucket, layout_.elements_of(holding), bucket.cols);
}

Tensor ParameterStore::part(const Tensor& all, const Bucket& bucket) const {
  return part(all, bucket, layout_.held_rows(bucket).scaled(bucket.cols).shifted(bucket.offset), bucket.cols);
}

Tensor ParameterStore::compute_weights(size_t parameter) const {
  const Parameter& held = parameters()[parameter];
  if (copy_ && held.has_compute_type()) return part(compute_copy(), parameter);
  const Tensor weights =
      state(State::weight, layout_.first_bucket_of(parameter), layout_.elements_of(parameter));
  return Tensor::dense(weights.data, DType::float32, held.rows(), held.cols());
}

Tensor ParameterStore::state(State state, const Bucket& bucket, Range elements) const {
  ensure(keeps(state, bucket), "{} has no such state", parameters()[bucket.parameters.front()].name);
  return all(state).col_slice(is_compact(state) ? bucket.compacted(elements) : elements);
}

Tensor ParameterStore::state(State state, const Holding& holding) const {
  const Bucket& bucket = layout_.buckets()[layout_.bucket_of(holding)];
  const Range elements = layout_.elements_of(holding);
  ensure(!is_compact(state) || bucket.own_elements().contains(elements),
         "another replica keeps that part of {}", holding.piece.tensor.name);
  return Tensor::dense(this->state(state, bucket, elements).data, DType::float32, holding.rows.size(),
                       bucket.cols);
}

}  // namespace kerf

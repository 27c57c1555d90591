#include "worker/state/parameter_store.h"

#include <algorithm>
#include <utility>

#include "model/graph/memory_plan.h"

namespace kerf {

ParameterStore::ParameterStore(Device& device, std::vector<Parameter> parameters, DType compute,
                               Contents contents, Sharding sharding)
    : parameters_(std::move(parameters)),
      compute_(compute),
      sharding_(std::move(sharding)),
      offsets_(parameters_.size()),
      shards_(parameters_.size()) {
  const auto take = [&](int64_t& end, int64_t elements) {
    return std::exchange(end, end + round_up(elements, kAlignment / size_of(compute)));
  };
  const auto lay_out = [&](bool is_matrix, bool is_cut) {
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (parameters_[i].is_matrix() == is_matrix && sharding_.cuts(i) == is_cut)
        offsets_[i] = take(full_size_, parameters_[i].size());
    }
    return full_size_;
  };
  vectors_end_ = lay_out(false, false);
  compact_size_ = whole_end_ = lay_out(true, false);
  lay_out(true, true);
  for (const Holding& piece : holdings_of(parameters_)) {
    if (!sharding_.cuts(piece.parameter)) continue;
    const Holding own = sharding_.part_of(piece);
    shards_[piece.parameter].push_back({own.rows, take(compact_size_, own.piece.slice.size())});
  }

  const bool trains = contents == Contents::training_state;
  for (const State kind : std::span(kAllStates).first(trains ? kAllStates.size() : 1)) {
    states_.at(static_cast<size_t>(kind)) = device.allocate(all(kind).bytes());
  }
  if (trains) gradients_ = device.allocate(all_gradients().bytes());
  if (compute == DType::bfloat16) copy_ = device.allocate(compute_copy().bytes());
}

size_t ParameterStore::index_of(const std::string& name) const {
  const auto found = std::ranges::find(parameters_, name, &Parameter::name);
  ensure(found != parameters_.end(), "a program has {}, which its store lacks", name);
  return found - parameters_.begin();
}

Tensor ParameterStore::all(State state) const {
  return Tensor::dense(states_.at(static_cast<size_t>(state)).get(), DType::float32, 1,
                       is_compact(state) ? compact_size_ : full_size_);
}

Tensor ParameterStore::part(const Tensor& all, size_t parameter) const {
  const Parameter& held = parameters_[parameter];
  return Tensor::dense(all.col_slice(columns_of(parameter)).data, all.dtype, held.rows(), held.cols());
}

Tensor ParameterStore::compute_weights(size_t parameter) const {
  return part(copy_ && parameters_[parameter].has_compute_type() ? compute_copy() : all(State::weight),
              parameter);
}

Tensor ParameterStore::state(State state, const Holding& holding) const {
  if (!is_compact(state) || !sharding_.cuts(holding.parameter)) return part(all(state), holding);
  for (const auto& [rows, offset] : shards_[holding.parameter]) {
    if (!rows.contains(holding.rows)) continue;
    return Tensor::dense(all(state).row(0) + offset, DType::float32, rows.size(),
                         holding.piece.slice.cols.size())
        .row_slice(holding.rows.shifted(-rows.begin));
  }
  throw Error("internal error: another replica keeps that part of {}", holding.piece.tensor.name);
}

}  // namespace kerf

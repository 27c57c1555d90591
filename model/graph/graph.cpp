#include "model/graph/graph.h"

#include <utility>

#include "core/error.h"
#include "model/graph/gradients.h"

namespace kerf {

ValueId Graph::root(ValueId id) const {
  while (values_.at(id).storage == Storage::view) id = values_[id].source;
  return id;
}

Leaves Graph::leaves_among(Range tokens) const {
  Leaves ends;
  if (!is_exact()) return ends;
  for (int64_t end = 0, leaf = 0; end < tokens.end; ++leaf) {
    const int64_t begin = std::exchange(end, end + sequence_leaves_[leaf % sequence_leaves_.size()]);
    if (end <= tokens.begin) continue;
    ensure(tokens.contains(Range{begin, end}), "some tokens are cut within a leaf");
    ends.push_back(end - tokens.begin);
  }
  return ends;
}

double Graph::bytes_moved(const Operands& operands) const {
  int64_t bytes = 0;
  for (const Operand& operand : operands) {
    if (operand.id != kNoValue)
      bytes += values_[operand.id].bytes() * (operand.access == Access::update ? 2 : 1);
  }
  return static_cast<double>(bytes);
}

ValueId Graph::activation_of(Range tokens, std::string name, int64_t cols, Placement placement, DType dtype) {
  // Until a node writes it, it is taken for an input.
  return add({.name = std::move(name),
              .dtype = dtype,
              .placement = placement,
              .rows = tokens,
              .cols = cols,
              .requires_grad = true});
}

ValueId Graph::activation(std::string name, int64_t cols, Placement placement) {
  const Range tokens = placement == Placement::split_tokens ? own_tokens() : Range{0, tokens_};
  return activation_of(tokens, std::move(name), cols, placement, compute_);
}

ValueId Graph::activation_beside(ValueId rows_of, std::string name, int64_t cols, Placement placement,
                                 std::optional<DType> dtype) {
  ensure(values_.at(rows_of).per_token, "{} has no row a token", values_[rows_of].name);
  const ValueId id =
      activation_of(values_[rows_of].rows, std::move(name), cols, placement, dtype.value_or(compute_));
  values_[id].per_slot = values_[rows_of].per_slot;
  return id;
}

ValueId Graph::activation_like(ValueId other, std::string name) {
  const Value like = values_.at(other);
  const ValueId id = activation_beside(other, std::move(name), like.cols, like.placement, like.dtype);
  values_[id].padding = like.padding;
  return id;
}

ValueId Graph::buffer(std::string name, int64_t rows, int64_t cols, DType dtype,
                      std::optional<Range> serves) {
  return add({.name = std::move(name),
              .dtype = dtype,
              .rows = {0, rows},
              .cols = cols,
              .per_token = false,
              .serves = serves});
}

void Graph::align_rows(ValueId id) {
  Value& value = values_.at(id);
  ensure(value.storage == Storage::activation, "{} has no rows of its own", value.name);
  value.padding = round_up(value.cols, 16 / size_of(value.dtype)) - value.cols;
}

ValueId Graph::view(ValueId parent, Range rows, Range columns, Placement placement) {
  Value value = values_.at(parent);
  ensure(value.rows.contains(rows) && Range{0, value.cols}.contains(columns), "a view outside {}",
         value.name);
  value.storage = Storage::view;
  value.placement = placement;
  value.rows = rows;
  value.cols = columns.size();
  value.source = parent;
  value.first_column = columns.begin;
  value.padding = 0;
  return add(std::move(value));
}

ValueId Graph::column_view(ValueId parent, Range columns) {
  return view(parent, values_.at(parent).rows, columns, values_[parent].placement);
}

ValueId Graph::row_view(ValueId parent, Range rows) {
  return view(parent, rows, {0, values_.at(parent).cols}, values_[parent].placement);
}

ValueId Graph::batch_input(std::string name, Range columns, DType dtype, bool per_slot) {
  const ValueId batch = add_once({.name = "batch",
                                  .storage = Storage::batch,
                                  .dtype = DType::int32,
                                  .rows = {0, tokens_},
                                  .cols = BatchColumns::kCount});
  const ValueId input = view(batch, {0, tokens_}, columns, Placement::same);
  values_[input].name = std::move(name);
  values_[input].dtype = dtype;
  values_[input].per_slot = per_slot;
  return input;
}

ValueId Graph::loss_total() {
  return add_once({.name = "loss_total",
                   .storage = Storage::loss_total,
                   .dtype = DType::float64,
                   .rows = {0, 1},
                   .cols = 1,
                   .per_token = false});
}

ValueId Graph::expert_loads(int64_t layers, int64_t experts) {
  return add_once({.name = "expert_loads",
                   .storage = Storage::expert_loads,
                   .rows = {0, layers},
                   .cols = experts,
                   .per_token = false});
}

ValueId Graph::parameter(const Parameter& parameter) {
  const auto next = static_cast<int32_t>(parameters_.size());
  const ValueId id = add_once({.name = parameter.name,
                               .storage = Storage::weight,
                               .dtype = parameter.has_compute_type() ? compute_ : DType::float32,
                               .placement = parameter.placement,
                               .rows = {0, parameter.rows()},
                               .cols = parameter.cols(),
                               .per_token = false,
                               .source = next,
                               .requires_grad = parameter.is_trained()});
  if (values_[id].source == next) parameters_.emplace_back(parameter).unit = unit_;
  return id;
}

ValueId Graph::gradient_of_parameter(ValueId weight) {
  if (!requires_grad(weight)) return kNoValue;
  Value value = values_[weight];
  ensure(value.storage == Storage::weight, "{} is no parameter", value.name);
  value.name = "d_" + value.name;
  value.storage = Storage::gradient;
  value.dtype = gradient_type();
  return add_once(std::move(value));
}

void Graph::move_into(ValueId id, ValueId buffer, int64_t first_row) {
  Value& value = values_.at(id);
  const Value& place = values_.at(buffer);
  value.storage = Storage::view;
  value.source = buffer;
  value.rows = value.rows.shifted(first_row);
  ensure(place.rows.contains(value.rows) && place.cols == value.cols && place.dtype == value.dtype,
         "{} does not fit in {}", value.name, place.name);
}

ValueId Graph::bucket(Storage storage, int32_t index, Range rows, int64_t cols) {
  const bool holds_weights = storage == Storage::weight_bucket;
  return add_once({.name = fmt::format("{}bucket{}", holds_weights ? "" : "d_", index),
                   .storage = storage,
                   .dtype = holds_weights ? compute_ : gradient_type(),
                   .rows = rows,
                   .cols = cols,
                   .per_token = false,
                   .source = index});
}

ValueId Graph::constant(std::string name, int64_t rows, int64_t cols,
                        std::function<void(std::span<float>)> fill, DType dtype) {
  const auto next = static_cast<ValueId>(values_.size());
  const ValueId id = add_once({.name = std::move(name),
                               .storage = Storage::constant,
                               .dtype = dtype,
                               .rows = {0, rows},
                               .cols = cols,
                               .per_token = false});
  if (id == next) constants_.push_back({id, std::move(fill)});
  return id;
}

ValueId Graph::cache(std::string name, int64_t rows, int64_t cols) {
  return add_once({.name = std::move(name),
                   .storage = Storage::cache,
                   .dtype = compute_,
                   .rows = {0, rows},
                   .cols = cols,
                   .per_token = false});
}

int64_t Graph::cache_bytes() const {
  int64_t bytes = 0;
  for (const Value& value : values_) bytes += value.storage == Storage::cache ? value.bytes() : 0;
  return bytes;
}

void Graph::emit(const Node& node) {
  const Operands operands = operands_of(node);
  const bool requires_any = std::ranges::any_of(operands, [&](const Operand& operand) {
    return operand.access == Access::read && requires_grad(operand.id);
  });
  for (const Operand& operand : operands) {
    Value& written = values_[root(operand.id)];
    if (written.storage != Storage::activation) continue;
    if (operand.access == Access::write) written.requires_grad = requires_any;
    if (operand.access == Access::update && requires_any) written.requires_grad = true;
  }
  nodes_.push_back(node);
}

void Graph::replace_nodes_from(size_t first, const std::vector<Node>& nodes) {
  nodes_.erase(nodes_.begin() + static_cast<ptrdiff_t>(first), nodes_.end());
  nodes_.insert(nodes_.end(), nodes.begin(), nodes.end());
}

void Graph::on_backward(BackwardRule rule) {
  if (training_) rules_.push_back(std::move(rule));
}

void Graph::on_backward(ValueId output, std::function<void(Gradients&, ValueId)> rule) {
  on_backward([output, rule = std::move(rule)](Gradients& gradients) {
    if (const ValueId gradient = gradients.take(output); gradient != kNoValue) rule(gradients, gradient);
  });
}

ValueId Graph::add(Value value) {
  values_.emplace_back(std::move(value)).unit = unit_;
  return static_cast<ValueId>(values_.size() - 1);
}

ValueId Graph::add_once(Value value) {
  const auto [entry, is_new] =
      named_.try_emplace({value.storage, value.name}, static_cast<ValueId>(values_.size()));
  if (is_new) return add(std::move(value));
  const Value& known = values_[entry->second];
  ensure(known.rows == value.rows && known.cols == value.cols, "two shapes for {}", value.name);
  return entry->second;
}

}  // namespace kerf

#include "worker/observe/diagnostics.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>
#include <utility>

#include "worker/backend/floats.h"

namespace kerf {
namespace {

std::map<std::string, int64_t> first_units_of_tensors(const ModelSpec& model) {
  std::map<std::string, int64_t> units;
  for (const Parameter& parameter : stage_parameters(model, all_units(model), {})) {
    for (const Piece& piece : parameter.pieces) units[piece.tensor.name] = parameter.unit;
  }
  return units;
}

// The update is tried on whole rows, about a MiB of them at a time.
int64_t elements_of_a_piece(const Ownership& ownership) {
  int64_t elements = 1 << 18;
  for (const Parameter& parameter : ownership.layout.parameters())
    elements = std::max(elements, parameter.cols());
  return round_up(elements, kAlignment);
}

}  // namespace

Diagnostics::Diagnostics(const proto::Job& job, const World& world, Device& device, const Role& role)
    : world_(world),
      device_(device),
      role_(role),
      unit_of_(first_units_of_tensors(job.model())),
      units_(all_units(job.model()).end),
      piece_elements_(elements_of_a_piece(role.ownership)),
      largest_logit_(device, job.model().heads()),
      totals_(device.allocate(2 * units_ * size_of(DType::float64))),
      copies_(device.allocate((1 + std::ssize(kAllStates)) * piece_elements_ * size_of(DType::float32))) {}

Tensor Diagnostics::totals() const {
  return Tensor::dense(totals_.get(), DType::float64, units_, 2);
}

void Diagnostics::begin() {
  terms_.assign(units_, {.largest_logit = -std::numeric_limits<double>::infinity()});
  device_.zero(totals());
}

void Diagnostics::look_before(const Kernel& kernel, const Frame& frame, const Graph& graph) {
  if (terms_.empty()) return;
  if (const auto* op = std::get_if<Attention>(&kernel)) {
    double& largest = terms_.at(graph.values()[op->y].unit).largest_logit;
    largest = std::max(largest, largest_logit_.find(*op, frame));
  }
  // Every tensor rank has the same statistics.
  if (const auto* op = std::get_if<CrossEntropy>(&kernel); op != nullptr && role_.at.tensor_rank == 0)
    add_log_z(frame[op->stats],
              frame.host_batch().subspan(graph.values()[op->stats].rows.begin * BatchColumns::kCount));
}

void Diagnostics::add_log_z(const Tensor& stats, std::span<const int32_t> batch) {
  std::vector<float> values(stats.size());
  download_floats(device_, stats, values);
  for (int64_t token = 0; token < stats.rows; ++token) {
    if (batch[token * BatchColumns::kCount + BatchColumns::kLossWeight.begin] == 0) continue;
    const auto by_slice = std::span(values).subspan(token * stats.cols, stats.cols - 1);
    const double largest = std::ranges::max(by_slice);
    double sum = 0;
    for (const float term : by_slice) sum += std::exp(term - largest);
    terms_.back().log_z_sum += largest + std::log(sum);
  }
}

// The update leaves no trace of the old weights, so it is first made on copies.
void Diagnostics::add_update_squares(const ParameterStore& store, const Optimizer& optimizer,
                                     const UpdateStep& step, const Holding& part, const Tensor& sum) {
  auto* room = reinterpret_cast<float*>(copies_.get());
  const auto copy_of = [&](const Tensor& original) {
    const Tensor copy = Tensor::dense(room, DType::float32, original.rows, original.cols);
    room += piece_elements_;
    add_on(device_, {}, 1, original, copy);
    return copy;
  };
  const Bucket& bucket = store.layout().buckets()[store.layout().bucket_of(part)];
  UpdateTensors copies{.gradient = copy_of(store.part(store.all_gradients(), part))};
  for (const State state : states_of(bucket.update))
    copies.states.at(static_cast<size_t>(state)) = copy_of(store.state(state, part));
  optimizer.apply(step, bucket, copies);
  const Tensor& weights = copies.states.front();
  add_on(device_, store.state(State::weight, part), -1, weights, weights);
  device_.add_squares(weights, sum);
}

Tensor Diagnostics::total_of(const Holding& holding, int64_t column) const {
  const int64_t unit = unit_of_.at(holding.piece.tensor.name);
  return totals().row_slice({unit, unit + 1}).col_slice({column, column + 1});
}

void Diagnostics::measure_gradients(const ParameterStore& store) {
  for (const Holding& holding : role_.ownership.owned)
    device_.add_squares(store.part(store.all_gradients(), holding), total_of(holding, 0));
}

void Diagnostics::measure_updates(const ParameterStore& store, const Optimizer& optimizer,
                                  const UpdateStep& step) {
  for (const Holding& holding : role_.ownership.owned) {
    const auto& [rows, cols] = holding.piece.slice;
    const int64_t at_a_time = piece_elements_ / std::max<int64_t>(1, cols.size());
    for (int64_t first = rows.begin; first < rows.end; first += at_a_time)
      add_update_squares(store, optimizer, step, holding.within({first, first + at_a_time}),
                         total_of(holding, 1));
  }
}

void Diagnostics::finish(proto::StepReport& row, int64_t targets) {
  std::vector<double> squares(totals().size());
  device_.download(totals(), squares.data());
  for (int64_t unit = 0; unit < units_; ++unit) {
    terms_[unit].gradient_squares = squares[2 * unit];
    terms_[unit].update_squares = squares[2 * unit + 1];
  }
  std::vector<UnitTerms> all = std::exchange(terms_, {});
  const std::vector<std::string> ranks =
      world_.gather({reinterpret_cast<const char*>(all.data()), all.size() * sizeof(UnitTerms)});
  if (ranks.empty()) return;

  std::vector<UnitTerms> others(units_);
  for (const std::string& bytes : std::span(ranks).subspan(1)) {
    std::memcpy(others.data(), bytes.data(), bytes.size());
    for (int64_t unit = 0; unit < units_; ++unit) {
      all[unit].gradient_squares += others[unit].gradient_squares;
      all[unit].update_squares += others[unit].update_squares;
      all[unit].largest_logit = std::max(all[unit].largest_logit, others[unit].largest_logit);
      all[unit].log_z_sum += others[unit].log_z_sum;
    }
  }
  for (int64_t unit = 0; unit < units_; ++unit) {
    const bool is_layer = unit > 0 && unit + 1 < units_;
    proto::LayerReport& part = *row.add_layers();
    part.set_name(is_layer ? fmt::format("layers.{}", unit - 1) : (unit == 0 ? "embedding" : "head"));
    part.set_grad_norm(std::sqrt(all[unit].gradient_squares));
    part.set_update_norm(std::sqrt(all[unit].update_squares));
    if (is_layer) part.set_max_attention_logit(all[unit].largest_logit);
  }
  row.set_max_attention_logit(std::ranges::max(all, {}, &UnitTerms::largest_logit).largest_logit);
  row.set_log_z(all.back().log_z_sum / static_cast<double>(std::max<int64_t>(1, targets)));
}

}  // namespace kerf

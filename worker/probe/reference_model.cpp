#include "worker/probe/reference_model.h"

#include <cmath>

#include "core/random.h"
#include "model/sizing.h"
#include "model/stage.h"
#include "parallel/mpi/mpi_transport.h"
#include "worker/backend/floats.h"
#include "worker/input/batch.h"

namespace kerf {
namespace {

// Chips draw less power on zeros, and so run faster.
void fill_weights(Device& device, const ParameterStore& store) {
  const Tensor weights = store.all(State::weight);
  const int64_t vectors = std::ranges::find(store.layout().buckets(), false, &Bucket::holds_vectors)->offset;
  upload_floats(device, std::vector<float>(vectors, 1), weights.col_slice({0, vectors}));

  constexpr int64_t kDrawn = 4099;  // a prime, so that rows differ
  const Random random(0, "probe weights");
  const Tensor matrices = weights.col_slice({vectors, weights.cols});
  std::vector<float> tile(std::min(matrices.cols, 64 * kDrawn));
  for (int64_t i = 0; i < std::ssize(tile); ++i)
    tile[i] = i < kDrawn ? 0.02F * random.normal(i) : tile[i - kDrawn];
  for (int64_t part = 0; part < ceil_div(matrices.cols, std::ssize(tile)); ++part)
    device.upload(tile.data(), matrices.col_slice(block(matrices.cols, std::ssize(tile), part)));
}

std::vector<int32_t> random_batch(const ReferenceShape& shape) {
  const Random random(0, "probe tokens");
  const int tokens = shape.sequences * shape.seq_len;
  const auto id_at = [&](int token) {
    return static_cast<int32_t>(
               std::pow(shape.vocab, static_cast<double>(random.bits(token) >> 32) * 0x1p-32)) -
           1;
  };
  std::vector<int32_t> rows(tokens * BatchColumns::kCount);
  for (int token = 0, position = 0; token < tokens; ++token, ++position) {
    const int place = token % shape.seq_len;
    if (place == 0 || (shape.document > 0 && random.bits(~token) % shape.document == 0)) position = 0;
    const std::span<int32_t> row = std::span(rows).subspan(token * BatchColumns::kCount);
    describe_token(row, id_at(token), place, position);
    describe_target(row, id_at(token + 1), 1 / static_cast<float>(tokens));
  }
  return rows;
}

}  // namespace

Program compile_reference(const ReferenceShape& shape, DType compute) {
  proto::ModelConfig sizes;
  sizes.set_layers(1);
  sizes.set_width(shape.width);
  sizes.set_vocab(shape.vocab);
  sizes.set_max_positions(shape.seq_len);
  const ModelSpec model = size_model(sizes);
  return compile_stage(model, {.units = all_units(model),
                               .micro_batch = shape.sequences,
                               .seq_len = shape.seq_len,
                               .compute = compute,
                               .head_tokens = int64_t{shape.sequences} * shape.seq_len});
}

int64_t reference_bytes(const Program& program) {
  const Graph& graph = program.graph;
  return program.memory.all_bytes() +
         StateLayout(graph.parameters()).bytes(kEveryUnit, graph.compute(), true).total();
}

ReferenceModel::ReferenceModel(Device& device, const ReferenceShape& shape, DType compute)
    : ReferenceModel(device, shape, compile_reference(shape, compute)) {}

ReferenceModel::ReferenceModel(Device& device, const ReferenceShape& shape, Program program)
    : device_(device),
      transport_(make_mpi_transport()),
      store_(device, StateLayout(program.graph.parameters()), program.graph.compute()),
      totals_memory_(device.allocate(2 * size_of(DType::float64))),
      totals_(Tensor::dense(totals_memory_.get(), DType::float64, 1, 2)),
      program_(std::move(program),
               {device, *transport_, Groups(*transport_), store_, totals_.col_slice({0, 1})}),
      rows_(random_batch(shape)),
      arena_(device.allocate(program_.program().memory.all_bytes())) {
  tokens_ = device.allocate(std::ssize(rows_) * size_of(DType::int32));
  const Tensor batch =
      Tensor::dense(tokens_.get(), DType::int32, program_.program().graph.tokens(), BatchColumns::kCount);
  device.upload(rows_.data(), batch);
  micro_ = MicroBatch::alone(batch, program_.program().memory, arena_.get());
  micro_.host_batch = rows_;
  fill_weights(device, store_);
  if (store_.compute_copy()) apply_adamw(0);  // which writes the copy
}

int64_t ReferenceModel::update_bytes() const {
  return store_.layout().bytes(kEveryUnit, program().graph.compute(), true).update;
}

void ReferenceModel::run_passes(DeviceClock& clock) {
  for (int64_t node = 0; node < std::ssize(program().graph.nodes()); ++node) {
    program_.run({node, node + 1}, micro_);
    clock.mark();
  }
}

void ReferenceModel::apply_adamw(double lr) {
  device_.update({.weight = store_.all(State::weight),
                  .gradient = store_.all_gradients(),
                  .first_moment = store_.all(State::first_moment),
                  .second_moment = store_.all(State::second_moment),
                  .gradient_squares = totals_.col_slice({1, 2}),
                  .lr = lr,
                  .beta1 = 0.9,
                  .beta2 = 0.95,
                  .eps = 1e-8,
                  .compute_copy = store_.compute_copy() ? store_.compute_copy() : Tensor{}});
}

void ReferenceModel::update() {
  device_.add_squares(store_.all_gradients(), totals_.col_slice({1, 2}));
  apply_adamw(1e-6);
}

void ReferenceModel::wait_for_device() const {
  std::array<double, 2> totals{};
  device_.download(totals_, totals.data());
}

}  // namespace kerf

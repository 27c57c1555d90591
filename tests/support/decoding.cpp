#include "tests/support/decoding.h"

#include <cmath>

#include "parallel/mpi/mpi_transport.h"
#include "tests/support/configs.h"
#include "tests/support/files.h"
#include "tests/support/problem.h"
#include "worker/kernels/cpu/cpu_device.h"
#include "worker/loops/decoder.h"

namespace kerf::test {
namespace {

constexpr int64_t kTokens = 30;

// Large, and with gains and biases off their defaults.
void draw_weights(Device& device, const ParameterStore& store) {
  for (Holding holding : holdings_of(store.parameters())) {
    holding.piece.tensor.initial_std = 0.25;
    std::vector<float> values(holding.piece.slice.size());
    draw_initial_weights(holding.piece.tensor, holding.piece.slice, 1, values);
    device.upload(values.data(), store.state(State::weight, holding));
  }
}

// The last token's, as the loss sees them.
std::vector<double> logits_of_one_pass(const ModelSpec& model, std::span<const int32_t> ids) {
  const auto device = make_cpu_device(1);
  const auto transport = make_mpi_transport();
  const Program program =
      compile_stage(model, {.units = all_units(model), .seq_len = std::ssize(ids), .training = false});
  const ParameterStore store(*device, StateLayout(program.graph.parameters()), DType::float32);
  draw_weights(*device, store);
  LoadedProgram loaded(program, {*device, *transport, Groups(*transport), store, {}});
  Batch batch(*device, std::ssize(ids));
  const DeviceMemory arena = device->allocate(program.memory.all_bytes());
  const MicroBatch micro = MicroBatch::alone(batch.load(ids, 0), program.memory, arena.get());

  int64_t node = 0;
  const auto stats_at = [&] {
    return std::get_if<LogitStats>(&std::get<Kernel>(program.graph.nodes().at(node)));
  };
  while (stats_at() == nullptr) ++node;
  loaded.run({0, node}, micro);
  const Tensor logits = loaded.locate(stats_at()->logits, micro);
  const double cap = stats_at()->cap;
  std::vector<double> values;
  for (const double logit : std::span(logits.row(std::ssize(ids) - 1), logits.cols))
    values.push_back(cap > 0 ? cap * std::tanh(logit / cap) : logit);
  return values;
}

}  // namespace

std::vector<std::string> decoding_cases() {
  std::vector<std::string> cases{
      "kv_heads: 2 window: 4 stride: 3 position: POSITION_SHAW shaw_distance: 7 attention_cap: 2",
      "kv_heads: 1 window: 1 qk_norm: QK_NORM_ALL embedding_width: 10 dropout: 0.5",
      "scale_scores_by_layer: true qk_norm: QK_NORM_LAYER",
      "kv_heads: 2 qk_norm: QK_NORM_LAYER_BY_HEAD residual_scale: 0.5 embedding_scale: 3",
      R"(rope {scaling: ROPE_SCALING_LONGROPE factor: 4 original_positions: 23
               short_factors: [1, 1.5, 2, 3] long_factors: [2, 4, 8, 16]})",
      "latent: true q_rank: 9 kv_rank: 7 value_dim: 5 bias: true",
      "latent: true window: 6 attention_cap: 2 block: BLOCK_PARALLEL",
      "latent: true position: POSITION_SHAW pattern {} pattern {position: POSITION_T5}",
      "latent: true position: POSITION_ALIBI",
      ("latent: true attention_sinks: true experts: 6 expert_groups: 3 choice_bias: true "
       "shared_expert_width: 9 dense_layers: 2"),
      "rope {scaling: ROPE_SCALING_YARN factor: 4 original_positions: 8}"};
  for (int preset = proto::Preset_MIN; preset <= proto::Preset_MAX; ++preset) {
    const std::string named = "preset: " + proto::Preset_Name(static_cast<proto::Preset>(preset));
    const bool has_window = model_of("layers: 1 vocab: 9 " + named).window() > 0;
    cases.push_back(named + (has_window ? " window: 5" : ""));
  }
  return cases;
}

void check_cached_decoding(Device& device, const std::string& switches) {
  const ModelSpec model =
      model_of("layers: 6 width: 16 heads: 4 head_dim: 8 ffn_width: 20 vocab: 23 " + switches);
  const std::vector<int64_t> drawn = random_ids(kTokens, model.vocab());
  const std::vector<int32_t> ids(drawn.begin(), drawn.end());

  Decoder decoder(model, device, DType::float32, kTokens, 7);
  draw_weights(device, decoder.store());
  int64_t done = 0;
  for (const int64_t count : {3, 1, 1, 17, 1, 1, 5, 1}) {
    const std::span<const float> logits = decoder.read(std::span(ids).subspan(done, count));
    done += count;
    const std::vector<double> wanted = logits_of_one_pass(model, std::span(ids).first(done));
    EXPECT_TRUE(are_close({{"logits", {logits.begin(), logits.end()}}}, {{"logits", wanted}}, 2e-5))
        << switches << ", after " << done << " tokens";
  }
}

}  // namespace kerf::test

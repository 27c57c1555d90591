#include "worker/backend/self_check.h"

#include <google/protobuf/text_format.h>

#include <cmath>

#include "core/random.h"
#include "model/sizing.h"
#include "model/stage.h"
#include "parallel/mpi/mpi_transport.h"
#include "worker/backend/floats.h"
#include "worker/backend/gpu_plugin.h"
#include "worker/input/batch.h"
#include "worker/kernels/cpu/cpu_device.h"
#include "worker/optim/exact_gradient.h"
#include "worker/runtime/loaded_program.h"
#include "worker/state/checksums.h"

namespace kerf {
namespace {

// More than a block's queries, and a whole number of no tile.
constexpr int32_t kCheckedTokens = 77;
constexpr int32_t kSecondDocument = 70;

// They bring out each variant of the attention and expert kernels, and sizes that need padding.
constexpr std::array kCheckedModels{
    "preset: PRESET_LLAMA heads: 2 kv_heads: 1 head_dim: 128 tie_embeddings: true",
    "preset: PRESET_GPT2 heads: 1 head_dim: 64 ffn_width: 45 dropout: 0.1",
    "preset: PRESET_GEMMA2 heads: 1 kv_heads: 1 head_dim: 72 window: 40 attention_cap: 2 qk_norm: "
    "QK_NORM_ALL",
    "preset: PRESET_DEEPSEEK heads: 2 head_dim: 16 value_dim: 16 q_rank: 16 kv_rank: 16",
    "preset: PRESET_GPT_OSS heads: 2 head_dim: 16 experts: 5 experts_per_token: 5 expert_width: 21",
    "heads: 1 head_dim: 16 experts: 6 expert_groups: 3 router_scores: ROUTER_SCORES_SIGMOID"};
// This one is tried with exact sums too.
constexpr size_t kExactModel = 4;

using Results = std::vector<std::pair<std::string, std::vector<float>>>;

ModelSpec checked_model(const char* switches) {
  proto::ModelConfig config;
  ensure(google::protobuf::TextFormat::ParseFromString(switches, &config), "{} is no model", switches);
  config.set_layers(1);
  config.set_width(32);
  config.set_vocab(43);
  config.set_max_positions(kCheckedTokens);
  if (!config.has_ffn_width()) config.set_ffn_width(48);
  return size_model(config);
}

// One id is half of all tokens.
std::vector<int32_t> checked_batch() {
  const Random random(0, "self-check tokens");
  const auto id_at = [&](int32_t place) {
    return static_cast<int32_t>(place % 2 * (random.bits(place) % 43));
  };
  std::vector<int32_t> rows(kCheckedTokens * BatchColumns::kCount);
  for (int32_t place = 0; place < kCheckedTokens; ++place) {
    const std::span<int32_t> row = std::span(rows).subspan(place * BatchColumns::kCount);
    describe_token(row, id_at(place), place, place % kSecondDocument);
    describe_target(row, id_at(place + 1), 1.0F / kCheckedTokens);
    row[BatchColumns::kNoise.begin] = static_cast<int32_t>(random.bits(~place));
  }
  return rows;
}

// Large enough for every term to matter, and exact in bf16.
void draw_checked_weights(Device& device, const ParameterStore& store) {
  for (size_t index = 0; index < store.parameters().size(); ++index) {
    const Parameter& parameter = store.parameters()[index];
    const double spread = parameter.is_matrix() ? 0.8 / std::sqrt(parameter.cols()) : 0.1;
    const double mean = parameter.pieces.front().tensor.initial_mean == 0 ? 0 : 1;
    std::vector<float> values(parameter.size());
    Random(0, parameter.name).fill_normal(0, values);
    for (float& value : values) value = from_bfloat16(to_bfloat16(static_cast<float>(mean + spread * value)));
    upload_floats(device, values, store.part(store.all(State::weight), index));
    upload_floats(device, values, store.compute_weights(index));
  }
}

// As 32 numbers, any one of which is far off if it differs.
std::vector<float> checksum_by_bits(Device& device, const ParameterStore& store) {
  const Checksums checksums(device, 1);
  for (const Holding& holding : holdings_of(store.parameters()))
    checksums.add(0, holding.piece, store.compute_weights(holding.parameter).row_slice(holding.rows));
  const uint32_t sum = checksums.read().front();
  std::vector<float> bits(32);
  for (size_t bit = 0; bit < bits.size(); ++bit) bits[bit] = (sum >> bit & 1) != 0 ? 1 : -1;
  return bits;
}

// On a tall matrix that needs padding, and is far from singular.
std::vector<float> take_checked_muon_step(Device& device, const Tensor& gradient_squares, DType compute) {
  constexpr int64_t kRows = 45, kCols = 13;
  std::vector<float> values(3 * kRows * kCols);
  Random(0, "self-check Muon").fill_normal(0, values);
  const DeviceMemory memory = device.allocate(std::ssize(values) * size_of(DType::float32));
  const DeviceMemory scratch = device.allocate(NewtonSchulz::scratch_bytes(kRows, kCols, compute, true));
  const Tensor all = Tensor::dense(memory.get(), DType::float32, 3 * kRows, kCols);
  upload_floats(device, values, all);
  const auto [weight, gradient, moment] =
      std::array{all.row_slice(block(all.rows, kRows, 0)), all.row_slice(block(all.rows, kRows, 1)),
                 all.row_slice(block(all.rows, kRows, 2))};
  device.take_momentum({gradient, moment, gradient_squares, /*clip=*/0, /*momentum=*/0.7});
  device.orthogonalize({gradient, scratch.get(), compute});
  device.descend({weight, gradient, gradient_squares, /*lr=*/5, /*weight_decay=*/0.1});
  download_floats(device, all, values);
  return values;
}

Results take_checked_step(Device& device, const ModelSpec& model, DType compute, bool is_exact) {
  const Program program = compile_stage(model, {.units = all_units(model),
                                                .seq_len = kCheckedTokens,
                                                .masks_documents = true,
                                                .compute = compute,
                                                .context_rank = {.leaves = is_exact ? 2 : 0},
                                                .balance_loss = 0.3});
  const ParameterStore store(device, StateLayout(program.graph.parameters()), compute,
                             ParameterStore::Contents::training_state, is_exact);
  draw_checked_weights(device, store);
  const std::vector<float> checksum = checksum_by_bits(device, store);
  const DeviceMemory totals_memory = device.allocate(2 * size_of(DType::float64));
  const Tensor totals = Tensor::dense(totals_memory.get(), DType::float64, 1, 2);
  const std::unique_ptr<Transport> alone = make_mpi_transport();
  const DeviceMemory loads = device.allocate(model.experts() * size_of(DType::float32));
  LoadedProgram loaded(program, {device, *alone, Groups(*alone), store, totals.col_slice({0, 1}), nullptr,
                                 nullptr, Tensor::dense(loads.get(), DType::float32, 1, model.experts())});
  const DeviceMemory arena = device.allocate(program.memory.all_bytes());
  Batch batch(device, kCheckedTokens);
  loaded.run(program.all(), MicroBatch::alone(batch.load_rows(checked_batch()), program.memory, arena.get()));
  if (is_exact) {
    const ExactGradient gradient(device, store, store.all_gradients().size());
    gradient.round();
    const double squares =
        gradient.find_squares(holdings_of(store.parameters()), *alone, Groups(*alone).everyone());
    device.upload(&squares, totals.col_slice({1, 2}));
  } else {
    device.add_squares(store.all_gradients(), totals.col_slice({1, 2}));
  }

  const auto read = [&](const Tensor& tensor) {
    std::vector<float> values(tensor.size());
    download_floats(device, tensor, values);
    return values;
  };
  std::array<double, 2> sums{};
  device.download(totals, sums.data());
  Results results{{"the weights' checksum", checksum}, {"the loss", {static_cast<float>(sums[0])}}};
  for (size_t index = 0; index < store.parameters().size(); ++index)
    results.emplace_back("the gradient of " + store.parameters()[index].name,
                         read(store.part(store.all_gradients(), index)));
  results.push_back({"the gradient's norm", {static_cast<float>(std::sqrt(sums[1]))}});

  // With a large eps, a gradient's rounding cannot turn the update's sign.
  device.update({store.all(State::weight), store.all_gradients(), store.all(State::first_moment),
                 store.all(State::second_moment), totals.col_slice({1, 2}), /*clip=*/0.1, /*lr=*/1000, 0.9,
                 0.95,
                 /*eps=*/1, /*weight_decay=*/1e-4, /*step=*/2, store.compute_copy()});
  for (size_t index = 0; index < store.parameters().size(); ++index)
    results.emplace_back("the update of " + store.parameters()[index].name,
                         read(store.compute_weights(index)));
  results.emplace_back("a step of Muon", take_checked_muon_step(device, totals.col_slice({1, 2}), compute));
  return results;
}

double relative_error(const std::vector<float>& got, const std::vector<float>& wanted) {
  double squares = 0;
  double errors = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    squares += std::pow(wanted[i], 2);
    errors += std::pow(got[i] - wanted[i], 2);
  }
  return std::sqrt(errors / squares);
}

}  // namespace

// Both types share the kernels' source, so float32 is tried for a bf16 job too: it shows far smaller faults.
// On simulated cards, the worst errors are 6e-7 and 0.012.
std::string check_gpu_once(const DiskCache& passed, int rank_on_host, DType compute) {
  const std::string key = fmt::format("the self-check in {}", name_of(compute));
  if (passed.find(key)) return "self-check passed before";
  const std::unique_ptr<Device> cpu = make_cpu_device(1);
  const std::unique_ptr<Device> gpu = load_gpu_plugin().open(
      {.rank_on_host = rank_on_host, .library_attention = false, .repeats_bits = true});
  for (size_t index = 0; index <= kCheckedModels.size(); ++index) {
    const bool is_exact = index == kCheckedModels.size();
    const ModelSpec model = checked_model(kCheckedModels.at(is_exact ? kExactModel : index));
    const bool chooses_experts = model.experts_per_token() < model.experts();  // which rounding would change
    const Results wanted = take_checked_step(*cpu, model, DType::float32, is_exact);
    for (const auto& [dtype, tolerance] : {std::pair{DType::float32, 1e-4}, {DType::bfloat16, 0.04}}) {
      if (dtype != DType::float32 && (dtype != compute || chooses_experts)) continue;
      const Results got = take_checked_step(*gpu, model, dtype, is_exact);
      for (size_t i = 0; i < wanted.size(); ++i) {
        const double error = relative_error(got[i].second, wanted[i].second);
        if (error <= tolerance) continue;
        throw Error(
            "this GPU failed kerf's self-check: in a tiny {} model, {} is {:.2g}% off the CPU's, where "
            "rounding explains {}%. The card, its driver or this build is faulty; deploy/gpu-check.sh shows "
            "which kernel, and train.device=cpu avoids it",
            name_of(dtype), wanted[i].first, 100 * error, 100 * tolerance);
      }
    }
  }
  passed.keep(key, "passed");
  return passed.find(key) ? "self-check passed"
                          : "self-check passed, and runs at each launch: no cache can be written";
}

}  // namespace kerf

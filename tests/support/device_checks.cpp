#include "tests/support/device_checks.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/random.h"
#include "tests/support/muon.h"
#include "tests/support/reference.h"
#include "worker/state/checksums.h"

namespace kerf::test {
namespace {

std::vector<float> normals(int64_t count, const char* site) {
  const Random random(0, site);
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = random.normal(i);
  return values;
}

class Row {
 public:
  template <class T>
  Row(Device& device, const std::vector<T>& values, DType dtype = DType::float32)
      : device_(device),
        memory_(device.allocate(std::ssize(values) * size_of(dtype))),
        tensor_(Tensor::dense(memory_.get(), dtype, 1, std::ssize(values))) {
    device.upload(values.data(), tensor_);
  }

  const Tensor& tensor() const { return tensor_; }
  std::vector<double> values() const { return download_values(device_, tensor_); }

 private:
  Device& device_;
  DeviceMemory memory_;
  Tensor tensor_;
};

// Along a chain of ops, one value that rounds the other way moves all later ones. So a whole model is held
// against exact arithmetic, from which each result may be twice as far as the rounding reference is.
// A small tensor's error is a noisy sample, so both sides' squares are summed over several draws of the
// inputs.
void expect_no_worse_than_rounding(Device& device, OpCase op_case) {
  std::map<std::string, std::array<double, 2>> squares;  // the kernels', and the rounding reference's
  for (int draw = 0; draw < 4; ++draw, op_case.name += "'") {
    const Problem problem(op_case, DType::bfloat16);
    const Tensors results = run_on(device, problem);
    const Tensors rounded = run_reference(problem);
    for (const auto& [name, exact] : run_reference(problem, Rounding::none)) {
      if (exact.size() == 1) {  // one error is no sample of anything
        EXPECT_NEAR(results.at(name).front() / exact.front(), 1, 0x1p-8) << name;
        continue;
      }
      squares[name][0] += std::pow(distance(results.at(name), exact), 2);
      squares[name][1] += std::pow(distance(rounded.at(name), exact), 2);
    }
  }
  for (const auto& [name, sums] : squares) EXPECT_LE(std::sqrt(sums[0]), 2 * std::sqrt(sums[1])) << name;
}

}  // namespace

void check_op_case(Device& device, const OpCase& op_case, DType dtype) {
  const Problem problem(op_case, dtype);
  const Tensors results = run_on(device, problem);
  if (dtype == DType::bfloat16 && op_case.name.find("model") != std::string::npos) {
    expect_no_worse_than_rounding(device, op_case);
  } else {
    EXPECT_TRUE(are_close(results, run_reference(problem), tolerance_for(dtype))) << name_of(dtype);
  }
  EXPECT_TRUE(are_close(run_on(device, problem), results, 0)) << name_of(dtype);
}

std::vector<double> check_add_squares(Device& device) {
  std::vector<double> totals;
  for (const int64_t count : {2, 1031, 200'003}) {
    const std::vector<float> values = normals(count, "x");
    const Row row(device, values);
    for (const int64_t first : {0, 1}) {  // a rank's share of a tensor need not be aligned
      double wanted = 5;
      for (const double value : std::span(values).subspan(first)) wanted += value * value;
      const Row total(device, std::vector{5.0}, DType::float64);
      device.add_squares(row.tensor().col_slice({first, count}), total.tensor());
      EXPECT_NEAR(totals.emplace_back(total.values().front()), wanted, 1e-7 * wanted);
    }
  }
  return totals;
}

void check_exact_squares(Device& device) {
  std::vector<float> values = normals(70'003, "x");
  long double wanted = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = std::ldexp(values[i], -static_cast<int>(i % 30));
    wanted += static_cast<long double>(values[i]) * values[i];
  }
  const Row row(device, values);
  const auto totals_of = [&](const std::vector<Range>& parts) {
    const Row totals(device, std::vector<double>(SquareLimbs::kCount), DType::float64);
    for (const Range part : parts)
      device.add_squares_exactly(row.tensor().col_slice(part), SquareLimbs(int64_t{1} << 40),
                                 totals.tensor());
    return totals.values();
  };
  const std::vector<double> whole = totals_of({{0, 70'003}});
  EXPECT_EQ(totals_of({{1031, 70'003}, {3, 1031}, {0, 3}}), whole);
  EXPECT_NEAR(std::accumulate(whole.begin(), whole.end(), 0.0) / static_cast<double>(wanted), 1, 1e-14);
}

void check_checksums(Device& device) {
  constexpr int64_t kRows = 9, kCols = 4133;
  std::vector<float> values = normals(kRows * kCols, "x");
  const LogicalTensor tensor{"x", {kRows, kCols}};
  const auto checksum_in = [&](const std::vector<Slice>& slices) {
    const Row row(device, values);
    const Tensor all = Tensor::dense(row.tensor().data, DType::float32, kRows, kCols);
    const Checksums checksums(device, 1);
    for (const Slice& slice : slices)
      checksums.add(0, {tensor, slice}, all.row_slice(slice.rows).col_slice(slice.cols));
    return checksums.read().front();
  };
  const uint32_t whole = checksum_in({tensor.whole()});
  EXPECT_EQ(checksum_in({tensor.rows({4, kRows}), {{0, 4}, {0, 21}}, {{0, 4}, {21, kCols}}}), whole);
  std::swap(values[5], values[6]);
  EXPECT_NE(checksum_in({tensor.whole()}), whole);
  std::swap(values[5], values[6]);
  values.back() = std::nextafter(values.back(), 9.0F);
  EXPECT_NE(checksum_in({tensor.whole()}), whole);
}

void check_adamw(Device& device, bool with_compute_copy) {
  constexpr int64_t kCount = 2 * 1024 + 13;
  const std::vector<float> weights = normals(kCount, "weight");
  const std::vector<float> gradients = normals(kCount, "gradient");
  const std::vector<float> firsts = normals(kCount, "first");
  std::vector<float> seconds = normals(kCount, "second");
  for (float& value : seconds) value *= value;

  for (const double clip : {0.0, 1.5, 100.0}) {
    Tensors wanted;
    for (int64_t i = 0; i < kCount; ++i) {
      const double g = gradients[i] * (clip == 1.5 ? 1.5 / (6 + 1e-6) : 1);
      const double m = wanted["first"].emplace_back(0.8 * firsts[i] + 0.2 * g);
      const double v = wanted["second"].emplace_back(0.9 * seconds[i] + 0.1 * g * g);
      wanted["weight"].push_back(weights[i] * (1 - 0.5 * 0.3) -
                                 0.5 * (m / (1 - 0.512)) / (std::sqrt(v / (1 - 0.729)) + 0.01));
    }
    const Row weight(device, weights), gradient(device, gradients), first(device, firsts),
        second(device, seconds);
    const Row squares(device, std::vector{36.0}, DType::float64);
    const Row copy(device, std::vector<uint16_t>(kCount), DType::bfloat16);
    device.update({weight.tensor(), gradient.tensor(), first.tensor(), second.tensor(), squares.tensor(),
                   clip, 0.5, 0.8, 0.9, 0.01, 0.3, 3, with_compute_copy ? copy.tensor() : Tensor{}});
    EXPECT_TRUE(are_close(
        {{"weight", weight.values()}, {"first", first.values()}, {"second", second.values()}}, wanted, 1e-6))
        << "clip " << clip;
    EXPECT_EQ(gradient.values(), std::vector<double>(kCount));
    if (!with_compute_copy) continue;
    std::vector<double> kept = weight.values();
    for (double& value : kept) value = rounded_to(DType::bfloat16, value);
    EXPECT_EQ(copy.values(), kept);
  }

  for (const double square : {std::numeric_limits<double>::infinity(), std::nan("")}) {
    const Row weight(device, weights), gradient(device, gradients), first(device, firsts),
        second(device, seconds);
    const Row squares(device, std::vector{square}, DType::float64);
    const auto state = [&] { return std::array{weight.values(), first.values(), second.values()}; };
    const auto before = state();
    device.update({weight.tensor(), gradient.tensor(), first.tensor(), second.tensor(), squares.tensor(), 0,
                   0.5, 0.8, 0.9, 0.01, 0.3, 3});
    EXPECT_EQ(state(), before) << "a norm that is not finite changes nothing";
    EXPECT_EQ(gradient.values(), std::vector<double>(kCount));
  }
}

void check_muon_sweeps(Device& device, bool with_compute_copy) {
  constexpr int64_t kCount = 2 * 1024 + 13;
  const std::vector<float> weights = normals(kCount, "weight");
  const std::vector<float> gradients = normals(kCount, "gradient");
  const std::vector<float> moments = normals(kCount, "first");
  Tensors wanted;
  for (int64_t i = 0; i < kCount; ++i) {
    const double g = gradients[i] * 1.5 / (6 + 1e-6);
    const double m = wanted["moment"].emplace_back(0.8 * moments[i] + 0.2 * g);
    wanted["weight"].push_back(weights[i] * (1 - 0.5 * 0.3) - 0.5 * (0.8 * m + 0.2 * g));
  }
  const Tensors unchanged{{"moment", {moments.begin(), moments.end()}},
                          {"weight", {weights.begin(), weights.end()}}};
  for (const double square : {36.0, std::numeric_limits<double>::infinity(), std::nan("")}) {
    const Row weight(device, weights), gradient(device, gradients), moment(device, moments);
    const Row squares(device, std::vector{square}, DType::float64);
    const Row copy(device, std::vector<uint16_t>(kCount), DType::bfloat16);
    device.take_momentum({gradient.tensor(), moment.tensor(), squares.tensor(), 1.5, 0.8});
    device.descend({weight.tensor(), gradient.tensor(), squares.tensor(), 0.5, 0.3,
                    with_compute_copy ? copy.tensor() : Tensor{}});
    const Tensors got{{"moment", moment.values()}, {"weight", weight.values()}};
    EXPECT_TRUE(std::isfinite(square) ? are_close(got, wanted, 1e-6) : are_close(got, unchanged, 0));
    EXPECT_EQ(gradient.values(), std::vector<double>(kCount));
    if (!with_compute_copy || !std::isfinite(square)) continue;
    std::vector<double> kept = weight.values();
    for (double& value : kept) value = rounded_to(DType::bfloat16, value);
    EXPECT_EQ(copy.values(), kept);
  }
}

Tensors check_newton_schulz(Device& device, DType compute, bool on_gpu) {
  Tensors results;
  // The large ones have several bands on a CPU.
  for (const auto& [rows, cols] :
       {std::pair{13, 45}, {45, 13}, {1, 9}, {9, 1}, {24, 24}, {131, 170}, {300, 201}}) {
    const std::string name = fmt::format("{} x {}", rows, cols);
    const std::vector<float> values = normals(int64_t{rows} * cols, "direction");
    const int64_t bytes = NewtonSchulz::scratch_bytes(rows, cols, compute, on_gpu);
    const Row scratch(device, std::vector(bytes / 4 + 64, std::nanf("")));
    const auto result_for = [&, rows = rows, cols = cols](const std::vector<float>& given) {
      const Row matrix(device, given);
      device.orthogonalize(
          {Tensor::dense(matrix.tensor().data, DType::float32, rows, cols), scratch.tensor().data, compute});
      return matrix.values();
    };
    results[name] = result_for(values);
    const std::vector<double> wanted = orthogonalized({values.begin(), values.end()}, rows, cols);
    const std::vector<double> zeros(values.size());
    EXPECT_LT(distance(results[name], wanted) / distance(wanted, zeros),
              compute == DType::float32 ? 2e-5 : 0.06)
        << name;
    EXPECT_EQ(result_for(std::vector<float>(values.size())), zeros) << name;
    const std::vector<double> left = scratch.values();
    EXPECT_TRUE(std::all_of(left.end() - 64, left.end(), [](double value) { return std::isnan(value); }))
        << name;
  }
  return results;
}

void check_rewritten_backward_passes(Device& device, DType compute) {
  for (const char* switches :
       {"kv_heads: 2", "preset: PRESET_VANILLA dropout: 0.1",
        "preset: PRESET_GEMMA3 kv_heads: 2 qk_norm: QK_NORM_ALL",
        "preset: PRESET_PALM bias: true position: POSITION_SHAW",
        "preset: PRESET_DEEPSEEK q_rank: 9 bias: true",
        "preset: PRESET_GPT_OSS experts: 5 experts_per_token: 2", "preset: PRESET_QWEN2_MOE experts: 5"}) {
    const auto run = [&](const BackwardOptions& backward) {
      return run_on(device, Problem(model_case({.name = "model"}, switches, {1, 3}, backward), compute));
    };
    const Tensors plain = run({});
    for (const BackwardOptions& backward : std::vector<BackwardOptions>{{Recomputation::none, true},
                                                                        {Recomputation::selective},
                                                                        {Recomputation::selective, true},
                                                                        {Recomputation::full},
                                                                        {Recomputation::full, true}}) {
      EXPECT_TRUE(are_close(run(backward), plain, 0)) << switches;
    }
  }
}

void check_frozen_parameters(Device& device, DType compute) {
  using Rule = std::function<bool(const Parameter&)>;
  const std::vector<Rule> rules{
      [](const Parameter& each) { return each.is_matrix(); },
      [](const Parameter& each) { return !each.name.ends_with(".bias") || each.unit < 2; },
      [](const Parameter& each) { return !each.is_matrix() || each.unit != 2; },
      [](const Parameter& each) { return each.name.find("norm") != std::string::npos; }};
  for (const char* switches : {"preset: PRESET_VANILLA dropout: 0.1",
                               "preset: PRESET_PALM bias: true head_bias: true position: POSITION_SHAW",
                               "preset: PRESET_DEEPSEEK q_rank: 9 bias: true",
                               "preset: PRESET_GPT_OSS experts: 5 shared_expert_width: 9"}) {
    // By name, as the values' numbers differ.
    const auto gradients = [&](const Rule& is_frozen) {
      Problem problem(model_case({.name = "model"}, switches, {0, 4}, {}, is_frozen), compute);
      const Graph& graph = problem.program.graph;
      std::erase_if(problem.given,
                    [&](const auto& entry) { return graph[entry.first].storage == Storage::gradient; });
      Tensors named;
      for (const auto& [label, values] : run_on(device, problem))
        named[label.substr(0, label.find('%'))] = values;
      return std::pair(named, graph.parameters());
    };
    const auto [all, parameters] = gradients({});
    for (const Rule& is_frozen : rules) {
      Tensors wanted = all;
      for (const Parameter& parameter : parameters) {
        if (is_frozen(parameter)) wanted.erase("d_" + parameter.name);
      }
      EXPECT_LT(wanted.size(), all.size());
      EXPECT_GT(wanted.size(), 1);
      EXPECT_TRUE(are_close(gradients(is_frozen).first, wanted, 0)) << switches;
    }
  }
}

void check_not_a_number_reaches_results(Device& device) {
  for (const char* name : {"attention_short", "attention_capped", "swiglu", "loss", "loss_capped_with_bias",
                           "experts", "experts_in_groups", "clamped_swiglu"}) {
    Problem problem(op_case_named(name));
    problem.given.at(problem.program.ports.inputs.front()).front() = std::numeric_limits<double>::quiet_NaN();
    for (const auto& [label, values] : run_on(device, problem)) {
      EXPECT_TRUE(std::ranges::any_of(values, [](double value) { return std::isnan(value); }))
          << name << " " << label;
    }
  }
}

}  // namespace kerf::test

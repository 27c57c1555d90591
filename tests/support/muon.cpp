#include "tests/support/muon.h"

#include <cmath>
#include <regex>

#include "checkpoint/run_folder.h"
#include "model/stage.h"
#include "tests/support/gradients.h"

namespace kerf::test {
namespace {

using Doubles = std::vector<double>;

Doubles product_of(const Doubles& a, const Doubles& b, int64_t rows) {
  const int64_t depth = std::ssize(a) / rows;
  const int64_t cols = std::ssize(b) / depth;
  Doubles c(rows * cols);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t col = 0; col < cols; ++col) c[row * cols + col] += a[row * depth + k] * b[k * cols + col];
    }
  }
  return c;
}

Doubles transpose_of(const Doubles& a, int64_t rows) {
  const int64_t cols = std::ssize(a) / rows;
  Doubles turned(a.size());
  for (int64_t i = 0; i < std::ssize(a); ++i) turned[i % cols * rows + i / cols] = a[i];
  return turned;
}

}  // namespace

Doubles orthogonalized(Doubles matrix, int64_t rows, int64_t cols) {
  const bool is_tall = rows > cols;
  const int64_t side = std::min(rows, cols);
  Doubles x = is_tall ? transpose_of(matrix, rows) : std::move(matrix);
  const double norm = std::max(distance(x, Doubles(x.size())), 1e-7);
  for (double& value : x) value /= norm;
  for (int iteration = 0; iteration < 5; ++iteration) {
    const Doubles gram = product_of(x, transpose_of(x, side), side);
    const Doubles once = product_of(gram, x, side);
    const Doubles twice = product_of(gram, once, side);
    for (size_t i = 0; i < x.size(); ++i) x[i] = 3.4445 * x[i] - 4.7750 * once[i] + 2.0315 * twice[i];
  }
  return is_tall ? transpose_of(x, side) : x;
}

void expect_muon_steps(const Workbench& bench, const Mesh& mesh, const Words& model, const Words& layout) {
  constexpr double kMomentum = 0.7, kRate = 0.02, kDecay = 0.3;
  const Words keys =
      model + Words{"optimizer.kind=muon",         "optimizer.momentum=0.7", "optimizer.weight_decay=0.3",
                    "optimizer.schedule=constant", "train.steps=2",          "checkpoint.every=1"};
  bench.train("cut", mesh, keys + layout);
  fs::copy(bench.scratch() / "cut", bench.scratch() / "alone", fs::copy_options::recursive);
  fs::remove_all(RunFolder(bench.scratch() / "alone").checkpoint(2));
  bench.train("alone", {}, keys);
  const Tensors moments = bench.state("cut", State::first_moment);
  EXPECT_TRUE(are_same_gradients(moments, bench.state("alone", State::first_moment), 1e-5));

  const fs::path before = RunFolder(bench.scratch() / "cut").checkpoint(1);
  const Tensors old_weights = read_tensors(before), old_moments = read_tensors(before, State::first_moment);
  const Tensors weights = bench.state("cut", State::weight),
                seconds = bench.state("cut", State::second_moment);
  const std::regex projections(
      R"(layers\.\d+\.(q|k|v|q_down|kv_down|attention_out|(experts\.\d+\.|shared_)?(gate|up|down))\.weight)");
  Tensors moved, wanted;
  for (const LogicalTensor& tensor : logical_tensors(open_model(before)->model())) {
    const std::string& name = tensor.name;
    if (tensor.update == UpdateRule::balance) continue;
    const bool is_projection = std::regex_match(name, projections);
    ASSERT_EQ(seconds.contains(name), !is_projection) << name;
    if (!is_projection) continue;
    Doubles direction = moments.at(name);
    for (size_t i = 0; i < direction.size(); ++i)
      direction[i] += kMomentum * (direction[i] - old_moments.at(name)[i]);
    const double scale = 0.2 * std::sqrt(std::ranges::max(tensor.shape));
    wanted[name] = orthogonalized(direction, tensor.shape[0], tensor.shape[1]);
    for (size_t i = 0; i < direction.size(); ++i)
      moved[name].push_back((old_weights.at(name)[i] * (1 - kRate * kDecay) - weights.at(name)[i]) / kRate /
                            scale);
  }
  // The iterations multiply float32's rounding by up to 3.4^5.
  EXPECT_TRUE(are_close(moved, wanted, 2e-4));
}

}  // namespace kerf::test

#include "worker/kernels/cuda/attention/trial.h"

#include <cmath>
#include <numeric>
#include <vector>

#include "core/random.h"

namespace kerf::cuda {
namespace {

using Halves = std::vector<uint16_t>;

// Some bf16 tensors. Those with the same rows and stride share a matrix while it has room, as in a model.
class Matrices {
 public:
  explicit Matrices(Device& device) : device_(device) {}

  Tensor add(const Tensor& like, float spread = 0) {
    if (!like) return {};
    auto matrix = std::ranges::find_if(matrices_, [&](const Matrix& other) {
      return other.whole.rows == like.rows && other.whole.cols == like.stride &&
             std::ssize(other.spreads) + like.cols <= like.stride;
    });
    if (matrix == matrices_.end()) {
      DeviceMemory memory = device_.allocate(like.rows * like.stride * size_of(like.dtype));
      const Tensor whole = Tensor::dense(memory.get(), like.dtype, like.rows, like.stride);
      matrix = matrices_.insert(matrix, {std::move(memory), whole, {}});
    }
    const Range columns = Range{0, like.cols}.shifted(std::ssize(matrix->spreads));
    matrix->spreads.resize(columns.end, spread);
    return matrix->whole.col_slice(columns);
  }

  // Draws each element evenly from within its tensor's spread of zero.
  void randomise() const {
    for (size_t index = 0; index < matrices_.size(); ++index) {
      const Matrix& matrix = matrices_[index];
      const Random random(index, "attention trial");
      Halves values(matrix.whole.size());
      for (int64_t row = 0; row < matrix.whole.rows; ++row) {
        int64_t i = row * matrix.whole.cols;
        for (const float spread : matrix.spreads) {
          values[i] = to_bfloat16(spread * (static_cast<float>(random.bits(i) % 1024) / 512 - 1));
          ++i;
        }
      }
      device_.upload(values.data(), matrix.whole);
    }
  }

  void spoil_with(const Spoil& spoil) const {
    for (const Matrix& matrix : matrices_) spoil(matrix.whole.data, matrix.whole.bytes());
  }

 private:
  struct Matrix {
    DeviceMemory memory;
    Tensor whole;
    std::vector<float> spreads;  // of the columns in use
  };

  Device& device_;
  std::vector<Matrix> matrices_;
};

constexpr float kSpread = 2;

// Scores must be large enough for a cap to matter, or a library that ignored it would pass. Their standard
// deviation is made at least a quarter of it.
float spread_of_queries(const AttentionShape& shape) {
  const float deviation = shape.scale * std::sqrt(static_cast<float>(shape.head_dim)) * kSpread * kSpread / 3;
  return kSpread * std::max(1.0F, shape.cap / 4 / deviation);
}

class Trial {
 public:
  Trial(Device& device, const AttentionShape& shape, const AttentionTensors& like)
      : device_(device),
        inputs_(device),
        results_(device),
        lse_(device.allocate(like.lse.bytes())),
        visible_(device.allocate(like.visible_keys.bytes())),
        tensors_{inputs_.add(like.q, spread_of_queries(shape)),
                 inputs_.add(like.k, kSpread),
                 inputs_.add(like.v, kSpread),
                 Tensor::dense(visible_.get(), DType::int32, like.q.rows, 2),
                 results_.add(like.y),
                 Tensor::dense(lse_.get(), DType::float32, like.q.rows, like.lse.cols),
                 inputs_.add(like.dy, kSpread),
                 results_.add(like.dq),
                 results_.add(like.dk),
                 results_.add(like.dv)} {
    inputs_.randomise();
  }

  // Cuts the sequences at random places, into that many documents if there are tokens enough and sequences
  // few enough. One has a single token.
  void cut_into(int64_t documents, int64_t seq_len) {
    const int64_t tokens = tensors_.k.rows;
    std::set<int64_t> edges;
    for (int64_t token = 0; token <= tokens; token += seq_len) edges.insert(token);
    const Random random(0, "trial documents");
    for (int64_t draw = -1; std::ssize(edges) <= std::min(documents, tokens); ++draw)
      edges.insert(draw < 0 ? 1 : random.permute(draw, tokens));
    edges_.assign(edges.begin(), edges.end());
    tensors_.document_edges = edges_;
    std::vector<int32_t> visible;
    for (size_t document = 0; document + 1 < edges_.size(); ++document) {
      const auto first = static_cast<int32_t>(edges_[document] % seq_len);
      for (int32_t count = 1; count <= edges_[document + 1] - edges_[document]; ++count)
        visible.insert(visible.end(), {first, first + count});
    }
    device_.upload(&visible[2 * (tokens - tensors_.q.rows)],
                   tensors_.visible_keys);  // a chunk is the last rows
  }

  // y, and then any gradients, by name.
  std::vector<std::pair<const char*, Halves>> run(const AttentionPass& pass, const Spoil& spoil) const {
    const AttentionTensors& t = tensors_;
    results_.spoil_with(spoil);
    spoil(t.lse.data, t.lse.bytes());
    pass({.q = t.q,
          .k = t.k,
          .v = t.v,
          .visible_keys = t.visible_keys,
          .y = t.y,
          .lse = t.lse,
          .document_edges = edges_});
    if (!t.dy) return {{"y", download(t.y)}};
    pass(t);
    return {{"y", download(t.y)}, {"dq", download(t.dq)}, {"dk", download(t.dk)}, {"dv", download(t.dv)}};
  }

 private:
  Halves download(const Tensor& part) const {
    Halves span((part.rows - 1) * part.stride + part.cols);
    device_.download(Tensor::dense(part.data, part.dtype, 1, std::ssize(span)), span.data());
    Halves values(part.size());
    for (int64_t row = 0; row < part.rows; ++row)
      std::copy_n(&span[row * part.stride], part.cols, &values[row * part.cols]);
    return values;
  }

  Device& device_;
  Matrices inputs_, results_;
  DeviceMemory lse_, visible_;
  AttentionTensors tensors_;
  std::vector<int32_t> edges_;
};

// Rounding accounts for up to a percent in all. A few wrong tokens would hide in that, so each token is also
// held to a wide limit. The floor is for gradients that are exactly zero, as with one key.
bool differ(const Halves& one, const Halves& other, int64_t tokens) {
  constexpr double kTolerance = 0.03;
  constexpr double kTokenTolerance = 0.4;
  constexpr double kFloor = 1e-3;
  const int64_t cols = std::ssize(one) / tokens;
  std::vector<double> squares(tokens);
  std::vector<double> errors(tokens);
  for (int64_t i = 0; i < std::ssize(one); ++i) {
    const double value = from_bfloat16(one[i]);
    const double gap = value - from_bfloat16(other[i]);
    squares[i / cols] += value * value + kFloor * kFloor;
    errors[i / cols] += gap * gap;
  }
  const double all_squares = std::reduce(squares.begin(), squares.end());
  const double all_errors = std::reduce(errors.begin(), errors.end());
  for (int64_t token = 0; token < tokens; ++token) {
    const double scale = squares[token] + all_squares / static_cast<double>(tokens);
    if (errors[token] > kTokenTolerance * kTokenTolerance * scale) return true;
  }
  return std::isnan(all_errors) || all_errors > kTolerance * kTolerance * all_squares;
}

}  // namespace

std::optional<std::string> find_disagreement(Device& device, const AttentionShape& shape,
                                             const AttentionTensors& like, const std::set<int64_t>& documents,
                                             const Spoil& spoil, const AttentionPass& one,
                                             const AttentionPass& other) {
  Trial trial(device, shape, like);
  for (const int64_t count : shape.causal ? std::set<int64_t>{0} : documents) {
    trial.cut_into(count, shape.seq_len);
    const auto first = trial.run(one, spoil);
    const auto second = trial.run(other, spoil);
    for (size_t i = 0; i < first.size(); ++i) {
      const bool is_of_keys = i >= 2;
      if (differ(first[i].second, second[i].second, (is_of_keys ? like.k : like.q).rows))
        return first[i].first;
    }
  }
  return std::nullopt;
}

}  // namespace kerf::cuda

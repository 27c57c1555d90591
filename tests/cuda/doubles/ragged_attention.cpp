#include "tests/cuda/doubles/ragged_attention.h"

#include <cmath>
#include <vector>

#include "tests/cuda/doubles/streams.h"

namespace kerf::cuda::doubles {
namespace {

using enum DocumentTable::Row;

// One document's part of a tensor, as floats: [token, head, element].
class Rows {
 public:
  Rows(const Tensor& tensor, int64_t offset, int64_t stride, int64_t length, int64_t heads, int64_t size)
      : first_(tensor ? tensor.row<uint16_t>(0) + offset : nullptr),
        stride_(stride),
        cols_(heads * size),
        size_(size),
        values_(length * cols_) {
    if (tensor && length > 0) require_device_memory(first_, ((length - 1) * stride + cols_) * 2);
    require(reinterpret_cast<uintptr_t>(first_) % 16 == 0 && stride % 8 == 0,
            "cuDNN needs 16-byte alignment");
  }

  void read() {
    for (int64_t i = 0; i < std::ssize(values_); ++i) values_[i] = from_bfloat16(element(i));
  }
  void write() const {
    for (int64_t i = 0; i < std::ssize(values_); ++i) element(i) = to_bfloat16(values_[i]);
  }
  std::span<float> operator()(int64_t token, int64_t head) {
    return std::span(values_).subspan(token * cols_ + head * size_, size_);
  }

 private:
  uint16_t& element(int64_t index) const { return first_[index / cols_ * stride_ + index % cols_]; }

  uint16_t* first_;
  int64_t stride_, cols_, size_;
  std::vector<float> values_;
};

float dot(std::span<const float> a, std::span<const float> b) {
  float sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

void add_scaled(std::span<float> total, float factor, std::span<const float> term) {
  for (size_t i = 0; i < total.size(); ++i) total[i] += factor * term[i];
}

void attend_within(int64_t slot, const AttentionCase& c, const AttentionTensors& t,
                   const DocumentTable& table, RaggedFaults faults) {
  const int64_t length = table.lengths()[slot];
  const auto rows_of = [&](const Tensor& tensor, int row, int64_t stride, int64_t heads, int64_t size) {
    require(table.offsets(row)[slot + 1] - table.offsets(row)[slot] == length * stride,
            "documents lie apart");
    return Rows(tensor, table.offsets(row)[slot], stride, length, heads, size);
  };
  Rows q = rows_of(t.q, kQ, c.strides.q, c.heads, c.head_dim);
  Rows k = rows_of(t.k, kK, c.strides.k, c.kv_heads, c.head_dim);
  Rows v = rows_of(t.v, kV, c.strides.v, c.kv_heads, c.value_dim);
  Rows y = rows_of(t.y, kY, c.strides.y, c.heads, c.value_dim);
  Rows dy = rows_of(t.dy, kDy, c.strides.dy, c.heads, c.value_dim);
  Rows dq = rows_of(t.dq, kDq, c.strides.dq, c.heads, c.head_dim);
  Rows dk = rows_of(t.dk, kDk, c.strides.dk, c.kv_heads, c.head_dim);
  Rows dv = rows_of(t.dv, kDv, c.strides.dv, c.kv_heads, c.value_dim);
  for (Rows* input : {&q, &k, &v}) input->read();
  if (c.is_backward()) {
    y.read();
    dy.read();
  }
  for (int64_t item = 0; item < length * c.heads; ++item) {
    const int64_t query = item / c.heads;
    const int64_t head = item % c.heads;
    const int64_t kv_head = head / (c.heads / c.kv_heads);
    const int64_t first = std::max<int64_t>(faults.loses_first_keys && query > 0 ? 1 : 0,
                                            c.window > 0 ? query + 1 - c.window : 0);
    const auto score_of = [&](int64_t key) -> double {
      const float plain = c.scale * dot(q(query, head), k(key, kv_head));
      return c.cap > 0 ? c.cap * std::tanh(plain / c.cap) : plain;
    };
    float& lse = t.lse.row(
        0)[c.packs_lse ? table.offsets(kLse)[slot] + item : (slot * c.heads + head) * c.seq_len + query];
    if (!c.is_backward()) {
      double total = 0;
      for (int64_t key = first; key <= query; ++key) total += std::exp(score_of(key));
      lse = static_cast<float>(std::log(total));
    }
    for (int64_t key = first; key <= query; ++key) {
      const double score = score_of(key);
      const auto weight = static_cast<float>(std::exp(score - lse));
      if (!c.is_backward()) {
        add_scaled(y(query, head), weight, v(key, kv_head));
        continue;
      }
      const auto slope = static_cast<float>(c.scale * (c.cap > 0 ? 1 - std::pow(score / c.cap, 2) : 1));
      const float d_product =
          slope * weight * (dot(dy(query, head), v(key, kv_head)) - dot(dy(query, head), y(query, head)));
      add_scaled(dq(query, head), d_product, k(key, kv_head));
      add_scaled(dk(key, kv_head), d_product, q(query, head));
      add_scaled(dv(key, kv_head), weight, dy(query, head));
    }
  }
  for (const Rows* output : c.is_backward()
                                ? std::vector{faults.skips_lone_tokens && length == 1 ? &dk : &dq, &dk, &dv}
                                : std::vector{&y})
    output->write();
}

}  // namespace

void attend_ragged(const AttentionCase& ragged, const AttentionTensors& tensors, const DocumentTable& table,
                   RaggedFaults faults) {
  require(table.slots == ragged.sequences && table.offsets(kQ)[0] == 0, "the table is another graph's");
  require(ragged.packs_lse == (setting("KERF_DOUBLE_MAJOR", 8) == 9),
          "only Hopper takes packed log-sum-exps");
  int64_t tokens = 0;
  for (int64_t slot = 0; slot < table.slots; ++slot) {
    tokens += table.lengths()[slot];
    require(table.lengths()[slot] <= ragged.seq_len && tokens <= ragged.ragged_tokens,
            "a graph is overfilled");
    attend_within(slot, ragged, tensors, table, faults);
  }
}

}  // namespace kerf::cuda::doubles

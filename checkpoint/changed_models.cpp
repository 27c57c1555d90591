#include "checkpoint/changed_models.h"

#include <algorithm>
#include <map>
#include <vector>

#include "core/error.h"
#include "model/lora.h"

namespace kerf {
namespace {

class ChangedModel : public StoredModel {
 public:
  explicit ChangedModel(std::unique_ptr<StoredModel> stored)
      : source(std::move(stored)), changed(source->model()) {}

  const fs::path& folder() const override { return source->folder(); }
  const ModelSpec& model() const override { return changed; }
  const proto::TokenizerInfo& tokenizer() const override { return source->tokenizer(); }

 protected:
  std::unique_ptr<StoredModel> source;
  ModelSpec changed;
};

class PooledHeads final : public ChangedModel {
 public:
  PooledHeads(std::unique_ptr<StoredModel> stored, int kv_heads)
      : ChangedModel(std::move(stored)), group_(changed.kv_heads() / kv_heads) {
    changed.set_kv_heads(kv_heads);
  }

  void read(State state, const Piece& piece, std::span<float> out) override {
    ensure(state == State::weight, "pooled heads have no moments");
    if (!has_rows_by_kv_head(piece.tensor.name)) {
      source->read(state, piece, out);
      return;
    }
    LogicalTensor unpooled = piece.tensor;
    unpooled.shape.front() *= group_;
    const int64_t dim = changed.head_dim();
    const Slice& slice = piece.slice;
    for (int64_t head = slice.rows.begin / dim; head * dim < slice.rows.end; ++head) {
      const Range rows = intersect(slice.rows, {head * dim, (head + 1) * dim});
      const auto means =
          out.subspan((rows.begin - slice.rows.begin) * slice.cols.size(), rows.size() * slice.cols.size());
      std::vector<double> sums(means.size());
      for (int64_t member = head * group_; member < (head + 1) * group_; ++member) {
        source->read(state, {unpooled, {rows.shifted((member - head) * dim), slice.cols}}, means);
        std::ranges::transform(sums, means, sums.begin(), std::plus{});
      }
      std::ranges::transform(sums, means.begin(),
                             [&](double sum) { return static_cast<float>(sum / group_); });
    }
  }

 private:
  bool has_rows_by_kv_head(const std::string& name) const {
    const std::string site = name.substr(0, name.rfind('.'));
    return site.ends_with(".k") || site.ends_with(".v") ||
           (site.ends_with(".k_norm") &&
            (changed.qk_norm() == proto::QK_NORM_ALL || changed.qk_norm() == proto::QK_NORM_LAYER_BY_HEAD));
  }

  int group_;  // source heads in each
};

class GrownVocabulary final : public ChangedModel {
 public:
  GrownVocabulary(std::unique_ptr<StoredModel> stored, int vocab) : ChangedModel(std::move(stored)) {
    changed.set_vocab(vocab);
  }

  void read(State state, const Piece& piece, std::span<float> out) override {
    ensure(state == State::weight, "a grown vocabulary has no moments");
    const std::string& name = piece.tensor.name;
    if (name != "embedding.weight" && name != "head.weight" && name != "head.bias")
      return source->read(state, piece, out);
    LogicalTensor old = piece.tensor;
    old.shape.front() = source->model().vocab();
    const Slice kept = intersect(piece.slice, old.whole());
    const int64_t kept_values = kept.empty() ? 0 : kept.size();
    if (kept_values > 0) source->read(state, {old, kept}, out.first(kept_values));
    const Range cols = piece.slice.cols;
    for (auto row = out.begin() + kept_values; row != out.end(); row += cols.size())
      std::copy_n(mean_row(old).begin() + cols.begin, cols.size(), row);
  }

 private:
  const std::vector<float>& mean_row(const LogicalTensor& old) {
    std::vector<float>& mean = means_[old.name];
    if (!mean.empty()) return mean;
    std::vector<double> sums(old.whole().cols.size());
    std::vector<float> values;
    for (const Range rows : row_blocks_of(old.whole())) {
      values.resize(old.rows(rows).size());
      source->read(State::weight, {old, old.rows(rows)}, values);
      for (size_t i = 0; i < values.size(); ++i) sums[i % sums.size()] += values[i];
    }
    for (const double sum : sums)
      mean.push_back(static_cast<float>(sum / static_cast<double>(old.shape.front())));
    return mean;
  }

  std::map<std::string, std::vector<float>> means_;  // by tensor
};

class MergedAdapter final : public ChangedModel {
 public:
  explicit MergedAdapter(std::unique_ptr<StoredModel> stored) : ChangedModel(std::move(stored)) {
    changed.clear_lora();
  }

  void read(State state, const Piece& piece, std::span<float> out) override {
    ensure(state == State::weight, "a merged adapter has no moments");
    source->read(state, piece, out);
    const std::optional<LoraPair> pair = lora_pair_of(source->model(), piece.tensor);
    if (!pair) return;
    const Range ranks = pair->a.whole().rows;
    const std::vector<float> a = weights_of({pair->a, {ranks, piece.slice.cols}});
    const std::vector<float> b = weights_of({pair->b, {piece.slice.rows, ranks}});
    const auto scale = static_cast<float>(lora_scale(source->model()));
    const int64_t cols = piece.slice.cols.size();
    std::vector<float> change(cols);  // is summed apart, so that each weight is rounded once
    for (int64_t row = 0; row < piece.slice.rows.size(); ++row) {
      std::ranges::fill(change, 0.0F);
      for (int64_t rank = 0; rank < ranks.size(); ++rank) {
        const float factor = b[row * ranks.size() + rank];
#pragma omp simd
        for (int64_t col = 0; col < cols; ++col) change[col] += factor * a[rank * cols + col];
      }
      for (int64_t col = 0; col < cols; ++col) out[row * cols + col] += scale * change[col];
    }
  }

 private:
  std::vector<float> weights_of(const Piece& piece) {
    std::vector<float> values(piece.slice.size());
    source->read(State::weight, piece, values);
    return values;
  }
};

class WithAttentionOutBias final : public ChangedModel {
 public:
  explicit WithAttentionOutBias(std::unique_ptr<StoredModel> stored) : ChangedModel(std::move(stored)) {
    changed.set_attention_out_bias(true);
  }

  void read(State state, const Piece& piece, std::span<float> out) override {
    if (!piece.tensor.name.ends_with(".attention_out.bias")) return source->read(state, piece, out);
    std::ranges::fill(out, 0.0F);
  }
};

}  // namespace

std::unique_ptr<StoredModel> pool_kv_heads(std::unique_ptr<StoredModel> source, int kv_heads) {
  const ModelSpec& model = source->model();
  if (model.latent()) {
    throw InputError("--kv-heads {}: {} has latent attention, whose heads share their keys' latent already",
                     kv_heads, source->folder().string());
  }
  if (kv_heads < 1 || model.kv_heads() % kv_heads != 0) {
    throw InputError("--kv-heads {} must be a divisor of the {} key and value heads of {}", kv_heads,
                     model.kv_heads(), source->folder().string());
  }
  return std::make_unique<PooledHeads>(std::move(source), kv_heads);
}

std::unique_ptr<StoredModel> grow_vocabulary(std::unique_ptr<StoredModel> source, int vocab) {
  if (vocab <= source->model().vocab()) return source;
  return std::make_unique<GrownVocabulary>(std::move(source), vocab);
}

std::unique_ptr<StoredModel> merge_adapter(std::unique_ptr<StoredModel> source) {
  if (!has_adapter(source->model())) return source;
  return std::make_unique<MergedAdapter>(std::move(source));
}

std::unique_ptr<StoredModel> add_attention_out_bias(std::unique_ptr<StoredModel> source) {
  if (source->model().attention_out_bias()) return source;
  return std::make_unique<WithAttentionOutBias>(std::move(source));
}

}  // namespace kerf

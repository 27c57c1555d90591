#include "checkpoint/shards.h"

#include <algorithm>
#include <deque>

#include "checkpoint/manifest.h"
#include "core/error.h"

namespace kerf {
namespace {

constexpr size_t kMostOpenFiles = 32;

Slice relative_to(const Slice& slice, const Slice& outer) {
  return {slice.rows.shifted(-outer.rows.begin), slice.cols.shifted(-outer.cols.begin)};
}

class Checkpoint final : public StoredModel {
 public:
  Checkpoint(fs::path folder, proto::Manifest manifest, std::optional<PinnedCheckpoint> pin)
      : pin_(std::move(pin)), folder_(std::move(folder)), manifest_(std::move(manifest)) {
    for (const proto::StoredTensor& tensor : manifest_.tensors()) tensors_[tensor.name()] = &tensor;
  }

  const fs::path& folder() const override { return folder_; }
  const ModelSpec& model() const override { return manifest_.model(); }
  const proto::TokenizerInfo& tokenizer() const override { return manifest_.tokenizer(); }

  const proto::Manifest* manifest() const override { return &manifest_; }

  void read(State state, const Piece& piece, std::span<float> out) override {
    const auto& [tensor, slice] = piece;
    const proto::StoredTensor& stored = *tensors_.at(tensor.name);
    ensure(std::ranges::equal(stored.shape(), tensor.shape) && tensor.whole().contains(slice) &&
               std::ssize(out) == slice.size(),
           "{} of {} is not in the checkpoint", to_string(slice), tensor.name);
    for (const proto::Shard& shard : stored.shards()) {
      const Slice common = intersect(slice, slice_of(shard));
      if (common.empty()) continue;
      const std::string dataset = dataset_name(state, tensor.name);
      const Slice from = relative_to(common, slice_of(shard));
      const Slice to = relative_to(common, slice);
      if (static_cast<int>(state) >= shard.checksums_size())
        throw InputError("{} holds no {}", folder_.string(), dataset);
      ShardFileReader& file = file_of(shard.rank());
      const ShardFileReader::Dataset& values = file.find(dataset, shard.checksums(static_cast<int>(state)));
      const int64_t width = slice_of(shard).cols.size();
      // Rows that are whole on both sides lie together.
      const int64_t rows_at_once =
          width == from.cols.size() && width == slice.cols.size() ? from.rows.size() : 1;
      for (int64_t row = 0; row < from.rows.size(); row += rows_at_once) {
        file.read(values, (from.rows.begin + row) * width + from.cols.begin,
                  out.subspan((to.rows.begin + row) * slice.cols.size() + to.cols.begin,
                              rows_at_once * from.cols.size()));
      }
    }
  }

 private:
  // A reader is kept once it is made, as that checks the file's structure, but only the latest are awake.
  ShardFileReader& file_of(int rank) {
    if (std::ranges::find(awake_, rank) != awake_.end()) return files_.at(rank);
    if (awake_.size() == kMostOpenFiles) {
      files_.at(awake_.front()).rest();
      awake_.pop_front();
    }
    ShardFileReader& file = files_.try_emplace(rank, folder_ / shard_name(rank)).first->second;
    awake_.push_back(rank);
    return file;
  }

  std::optional<PinnedCheckpoint> pin_;
  fs::path folder_;
  proto::Manifest manifest_;
  std::map<std::string, const proto::StoredTensor*> tensors_;
  std::map<int, ShardFileReader> files_;
  std::deque<int> awake_;
};

}  // namespace

ShardWriter::ShardWriter(const fs::path& checkpoint, int rank)
    : rank_(rank), file_(checkpoint / shard_name(rank)) {}

void ShardWriter::write(State state, const Piece& piece, std::span<const float> values) {
  const auto& [tensor, slice] = piece;
  proto::Shard*& shard = shards_[tensor.name];
  if (shard == nullptr) {  // one entry stands for all three states
    proto::StoredTensor& entry = *entries_.Add();
    entry.set_name(tensor.name);
    entry.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
    shard = entry.add_shards();
    shard->set_rank(rank_);
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      const Range range = axis == 0 ? slice.rows : slice.cols;
      shard->add_offset(range.begin);
      shard->add_shape(range.size());
    }
  }
  const std::string dataset = dataset_name(state, tensor.name);
  ensure(shard->checksums_size() == static_cast<int>(state) && slice_of(*shard) == slice &&
             std::ssize(values) == slice.size(),
         "{} is written out of order, or with the wrong number of values", dataset);
  shard->add_checksums(file_.write(dataset, {shard->shape().begin(), shard->shape().end()}, values));
}

google::protobuf::RepeatedPtrField<proto::StoredTensor> ShardWriter::finish() {
  file_.finish();
  return std::move(entries_);
}

std::unique_ptr<StoredModel> open_checkpoint(const fs::path& checkpoint,
                                             std::optional<PinnedCheckpoint> pin) {
  return std::make_unique<Checkpoint>(checkpoint, read_manifest(checkpoint), std::move(pin));
}

std::unique_ptr<StoredModel> open_checkpoint(const fs::path& checkpoint, proto::Manifest manifest) {
  return std::make_unique<Checkpoint>(checkpoint, std::move(manifest), std::nullopt);
}

}  // namespace kerf

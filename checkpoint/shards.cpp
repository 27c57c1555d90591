#include "checkpoint/shards.h"

#include <algorithm>
#include <deque>

#include "checkpoint/base_file.h"
#include "checkpoint/manifest.h"
#include "checkpoint/shard_runs.h"
#include "core/error.h"

namespace kerf {
namespace {

constexpr size_t kMostOpenFiles = 32;

Slice relative_to(const Slice& slice, const Slice& outer) {
  return {slice.rows.shifted(-outer.rows.begin), slice.cols.shifted(-outer.cols.begin)};
}

// Fills that part of `out`, the values of `wanted`, which lies in `held`, the dataset's slice.
void read_overlap(ShardFileReader& file, const ShardFileReader::Dataset& dataset, const Slice& held,
                  const Slice& wanted, std::span<float> out) {
  const Slice from = relative_to(intersect(wanted, held), held);
  const Slice to = relative_to(intersect(wanted, held), wanted);
  const int64_t width = held.cols.size();
  // Rows that are whole on both sides lie together.
  const int64_t rows_at_once = held.cols == wanted.cols ? from.rows.size() : 1;
  for (int64_t row = 0; row < from.rows.size(); row += rows_at_once) {
    file.read(dataset, (from.rows.begin + row) * width + from.cols.begin,
              out.subspan((to.rows.begin + row) * wanted.cols.size() + to.cols.begin,
                          rows_at_once * from.cols.size()));
  }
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
    if (!tensors_.contains(tensor.name)) return read_frozen(state, piece, out);
    const proto::StoredTensor& stored = *tensors_.at(tensor.name);
    ensure(std::ranges::equal(stored.shape(), tensor.shape) && tensor.whole().contains(slice) &&
               std::ssize(out) == slice.size(),
           "{} of {} is not in the checkpoint", to_string(slice), tensor.name);
    const std::string dataset = dataset_name(state, tensor.name);
    const auto index = static_cast<int>(state);
    if (index >= stored.states()) throw InputError("{} holds no {}", folder_.string(), dataset);
    for (const proto::Shard& run : stored.shards()) {
      const std::string* checksum = run.checksums().empty() ? nullptr : &run.checksums(index);
      for (const auto& [rank, held] : slices_in(run, slice)) {
        ShardFileReader& file = file_of(rank);
        read_overlap(file, file.find(dataset, checksum), held, slice, out);
      }
    }
  }

 private:
  void read_frozen(State state, const Piece& piece, std::span<float> out) {
    ensure(manifest_.has_base_checksum() && state == State::weight, "{} is not in the checkpoint",
           piece.tensor.name);
    ShardFileReader& file = base_ ? *base_ : base_.emplace(folder_ / kBaseName);
    file.expect(manifest_.base_checksum());
    read_overlap(file, file.find(dataset_name(state, piece.tensor.name)), piece.tensor.whole(), piece.slice,
                 out);
  }

  // A reader is kept once it is made, as that checks the file's structure, but only the latest are awake.
  ShardFileReader& file_of(int rank) {
    if (std::ranges::find(awake_, rank) != awake_.end()) return files_.at(rank);
    if (awake_.size() == kMostOpenFiles) {
      files_.at(awake_.front()).rest();
      awake_.pop_front();
    }
    ShardFileReader& file = files_.try_emplace(rank, folder_ / shard_name(rank)).first->second;
    if (rank < manifest_.rank_checksums_size()) file.expect(manifest_.rank_checksums(rank));
    awake_.push_back(rank);
    return file;
  }

  std::optional<PinnedCheckpoint> pin_;
  fs::path folder_;
  proto::Manifest manifest_;
  std::map<std::string, const proto::StoredTensor*> tensors_;
  std::map<int, ShardFileReader> files_;
  std::deque<int> awake_;
  std::optional<ShardFileReader> base_;
};

}  // namespace

ShardWriter::ShardWriter(const fs::path& checkpoint, int rank)
    : rank_(rank), file_(checkpoint / shard_name(rank)) {}

void ShardWriter::write(State state, const Piece& piece, std::span<const float> values) {
  const auto& [tensor, slice] = piece;
  proto::StoredTensor*& entry = tensors_[tensor.name];
  if (entry == nullptr) {  // one stands for all its states
    entry = written_.add_tensors();
    entry->set_name(tensor.name);
    entry->mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
    proto::Shard& shard = *entry->add_shards();
    shard.set_rank(rank_);
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      const Range range = axis == 0 ? slice.rows : slice.cols;
      shard.add_offset(range.begin);
      shard.add_shape(range.size());
    }
  }
  const proto::Shard& shard = entry->shards(0);
  const std::string dataset = dataset_name(state, tensor.name);
  ensure(entry->states() == static_cast<int>(state) && extent_of(shard) == slice &&
             std::ssize(values) == slice.size(),
         "{} is written out of order, or with the wrong number of values", dataset);
  file_.write(dataset, {shard.shape().begin(), shard.shape().end()}, values);
  entry->set_states(entry->states() + 1);
}

proto::Manifest ShardWriter::finish() {
  written_.add_rank_checksums(file_.finish());
  return std::move(written_);
}

std::unique_ptr<StoredModel> open_checkpoint(const fs::path& checkpoint,
                                             std::optional<PinnedCheckpoint> pin) {
  return std::make_unique<Checkpoint>(checkpoint, read_manifest(checkpoint), std::move(pin));
}

std::unique_ptr<StoredModel> open_checkpoint(const fs::path& checkpoint, proto::Manifest manifest) {
  return std::make_unique<Checkpoint>(checkpoint, std::move(manifest), std::nullopt);
}

}  // namespace kerf

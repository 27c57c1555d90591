#include "checkpoint/verify.h"

#include <algorithm>
#include <cmath>

#include "checkpoint/damage.h"
#include "checkpoint/hdf5_file.h"
#include "checkpoint/manifest.h"
#include "checkpoint/shard_file.h"

namespace kerf {
namespace {

// All that can be told without checksums: the dataset is there, and is finite as every saved one is.
void verify_version_1(const Hdf5File& file, const fs::path& path, const std::string& dataset,
                      const proto::Shard& shard) {
  const Slice slice = slice_of(shard);
  const Range cols{0, slice.cols.size()};
  std::vector<float> values;
  for (const Range rows : row_blocks_of({{0, slice.rows.size()}, cols})) {
    values.resize(rows.size() * cols.size());
    file.read(dataset, {shard.shape().begin(), shard.shape().end()}, {rows, cols}, values, cols.size(),
              {{0, rows.size()}, cols});
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
      throw DamagedFile(path, dataset + " has a value that is not finite");
  }
}

}  // namespace

CheckpointVerifier::CheckpointVerifier(fs::path checkpoint)
    : folder_(std::move(checkpoint)), files_{manifest_path(folder_).filename()} {
  try {
    manifest_ = std::make_unique<proto::Manifest>(read_manifest_alone(folder_));
  } catch (const DamagedFile&) {
    manifest_.reset();
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("rank-") && name.ends_with(".h5")) shards_.try_emplace(name);
  }
  if (manifest_) {
    for (const proto::StoredFile& listed : manifest_->files()) files_.push_back(listed.name());
    for (const proto::StoredTensor& tensor : manifest_->tensors()) {
      for (const proto::Shard& shard : tensor.shards())
        shards_[shard_name(shard.rank())].emplace_back(&tensor, &shard);
    }
  }
  for (const auto& [name, shards] : shards_) files_.push_back(name);
}

void CheckpointVerifier::verify(const std::string& file) const {
  if (const auto shards = shards_.find(file); shards != shards_.end()) {
    verify_shard_file(folder_ / file, shards->second);
  } else if (!manifest_) {
    read_manifest_alone(folder_);
  } else {
    const auto listed = std::ranges::find(manifest_->files(), file, &proto::StoredFile::name);
    if (listed != manifest_->files().end()) check_listed_file(folder_, *listed);
  }
}

void CheckpointVerifier::verify_shard_file(const fs::path& path, const Shards& shards) const {
  require_file(path);
  if (manifest_ ? has_checksums(*manifest_) : ShardFileReader::recognises(path)) {
    ShardFileReader file(path);
    for (const auto& [tensor, shard] : shards) {
      for (int state = 0; state < shard->checksums_size(); ++state)
        file.find(dataset_name(kAllStates.at(state), tensor->name()), shard->checksums(state));
    }
    file.verify();
    return;
  }
  const Hdf5File file(path);
  for (const State state : kAllStates) {
    for (const auto& [tensor, shard] : shards)
      verify_version_1(file, path, dataset_name(state, tensor->name()), *shard);
  }
}

std::vector<std::string> find_faults(const fs::path& checkpoint) {
  std::vector<std::string> faults;
  const auto note_fault = [&](const auto& check) {
    try {
      check();
    } catch (const std::runtime_error& fault) {
      faults.emplace_back(fault.what());
    }
  };
  note_fault([&] {
    const CheckpointVerifier verifier(checkpoint);
    for (const std::string& file : verifier.files()) note_fault([&] { verifier.verify(file); });
  });
  return faults;
}

}  // namespace kerf

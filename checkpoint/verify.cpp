#include "checkpoint/verify.h"

#include <algorithm>

#include "checkpoint/damage.h"
#include "checkpoint/manifest.h"
#include "checkpoint/shard_file.h"

namespace kerf {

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

void CheckpointVerifier::verify_shard_file(const fs::path& path, const Shards& shards) {
  ShardFileReader file(path);
  for (const auto& [tensor, shard] : shards) {
    for (int state = 0; state < shard->checksums_size(); ++state)
      file.find(dataset_name(kAllStates.at(state), tensor->name()), shard->checksums(state));
  }
  file.verify();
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

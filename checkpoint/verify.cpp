#include "checkpoint/verify.h"

#include <algorithm>

#include "checkpoint/base_file.h"
#include "checkpoint/damage.h"
#include "checkpoint/manifest.h"
#include "checkpoint/shard_file.h"

namespace kerf {

CheckpointVerifier::CheckpointVerifier(fs::path checkpoint) : folder_(std::move(checkpoint)) {
  try {
    manifest_ = std::make_unique<proto::Manifest>(read_manifest_alone(folder_));
  } catch (const DamagedFile&) {
    manifest_.reset();
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    const std::string name = entry.path().filename();
    if ((name.starts_with("rank-") && name.ends_with(".h5")) || (!manifest_ && name == kBaseName))
      shards_.try_emplace(name);
  }
  list_files();
}

CheckpointVerifier::CheckpointVerifier(fs::path checkpoint, proto::Manifest manifest)
    : folder_(std::move(checkpoint)), manifest_(std::make_unique<proto::Manifest>(std::move(manifest))) {
  list_files();
}

void CheckpointVerifier::list_files() {
  files_.push_back(manifest_path(folder_).filename());
  if (manifest_) {
    for (int rank = 0; rank < manifest_->rank_checksums_size(); ++rank)
      shards_[shard_name(rank)].checksum = &manifest_->rank_checksums(rank);
    if (manifest_->has_base_checksum())
      shards_[std::string(kBaseName)].checksum = &manifest_->base_checksum();
    for (const proto::StoredFile& listed : manifest_->files()) files_.push_back(listed.name());
    for (const proto::StoredTensor& tensor : manifest_->tensors()) {
      for (const proto::Shard& shard : tensor.shards()) {
        if (!shard.checksums().empty())
          shards_[shard_name(shard.rank())].shards.emplace_back(&tensor, &shard);
      }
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

void CheckpointVerifier::verify_shard_file(const fs::path& path, const Listed& listed) {
  ShardFileReader file(path);
  if (listed.checksum != nullptr) file.expect(*listed.checksum);
  for (const auto& [tensor, shard] : listed.shards) {
    for (int state = 0; state < shard->checksums_size(); ++state)
      file.find(dataset_name(kAllStates.at(state), tensor->name()), &shard->checksums(state));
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

#include "checkpoint/base_file.h"

#include "checkpoint/damage.h"
#include "checkpoint/manifest.h"
#include "checkpoint/shard_file.h"
#include "model/stage.h"

namespace kerf {

std::string write_base(StoredModel& source, const fs::path& path) {
  fs::remove(path);
  ShardFileWriter file(path);
  std::vector<float> pending;
  for (const LogicalTensor& tensor : logical_tensors(source.model())) {
    file.begin(dataset_name(State::weight, tensor.name), tensor.shape);
    for (const Range rows : row_blocks_of(tensor.whole())) {
      const Slice slice = tensor.rows(rows);
      pending.resize(pending.size() + slice.size());
      source.read(State::weight, {tensor, slice}, std::span(pending).last(slice.size()));
      const int64_t ready =
          std::ssize(pending) - (rows.end == tensor.shape.front() ? 0 : std::ssize(pending) % kBlockValues);
      file.append(std::span(pending).first(ready));
      pending.erase(pending.begin(), pending.begin() + ready);
    }
  }
  return file.finish();
}

void link_base(const fs::path& existing, const fs::path& path) {
  require_file(existing);
  fs::remove(path);
  std::error_code unlinked;
  fs::create_hard_link(fs::canonical(existing), path, unlinked);
  if (!unlinked) return;
  fs::copy_file(existing, path);
  sync_path(path);
}

bool can_link_beside(const fs::path& existing) {
  const fs::path trial = existing.string() + ".link";
  fs::remove(trial);
  std::error_code unlinked;
  fs::create_hard_link(existing, trial, unlinked);
  return fs::remove(trial);
}

}  // namespace kerf

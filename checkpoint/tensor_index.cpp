#include "checkpoint/tensor_index.h"

#include "checkpoint/hdf5_draft.h"
#include "checkpoint/manifest.h"

namespace kerf {

std::optional<std::string> make_tensor_index(const proto::Manifest& manifest, int64_t most_slices) {
  int64_t slices = 0;
  for (const proto::StoredTensor& tensor : manifest.tensors()) slices += tensor.shards_size();
  if (slices > most_slices) return std::nullopt;
  const size_t states = slices * std::ssize(kAllStates) <= most_slices ? kAllStates.size() : 1;

  Hdf5Draft draft;
  for (const proto::StoredTensor& tensor : manifest.tensors()) {
    std::vector<Hdf5Draft::Source> sources;
    for (const proto::Shard& shard : tensor.shards())
      sources.push_back({shard_name(shard.rank()), slice_of(shard)});
    const auto stored = static_cast<size_t>(tensor.shards(0).checksums_size());
    for (const State state : std::span(kAllStates).first(std::min(states, stored)))
      draft.add_virtual(dataset_name(state, tensor.name()), {tensor.shape().begin(), tensor.shape().end()},
                        sources);
  }
  return draft.finish();
}

}  // namespace kerf

#include "checkpoint/stored_model.h"

#include "checkpoint/huggingface_folder.h"
#include "checkpoint/manifest.h"
#include "checkpoint/peft_folder.h"
#include "checkpoint/shards.h"
#include "core/error.h"
#include "core/hub_cache.h"

namespace kerf {

std::vector<Range> row_blocks_of(const Slice& slice) {
  constexpr int64_t kSliceValues = 1 << 19;
  const int64_t rows = ceil_div(kSliceValues, std::max<int64_t>(slice.cols.size(), 1));
  std::vector<Range> slices;
  for (int64_t first = slice.rows.begin; first < slice.rows.end; first += rows)
    slices.push_back({first, std::min(first + rows, slice.rows.end)});
  return slices;
}

std::unique_ptr<StoredModel> open_model_to_plan(const fs::path& name) {
  const fs::path path = locate(name);
  const bool has_config = fs::exists(path / "config.json") && !PinnedCheckpoint::at(path);
  return has_config ? open_huggingface_config(path / "config.json") : open_model(name);
}

std::unique_ptr<StoredModel> open_model(const fs::path& name) {
  const fs::path path = locate(name);
  if (!fs::is_directory(path))
    throw InputError("the model {} is not a folder{}", path.string(), advice_on_hub_name(name));
  if (std::optional<PinnedCheckpoint> pin = PinnedCheckpoint::at(path)) {
    const fs::path folder = pin->folder();
    return open_checkpoint(folder, std::move(pin));
  }
  if (fs::exists(path / "config.json")) return open_huggingface_folder(path);
  if (fs::exists(path / kPeftConfigName)) {
    throw InputError(
        "{} holds an adapter, and no model; to train it on, give its base as model.from and it as "
        "model.lora.from, and otherwise name its run or a merged export",
        path.string());
  }
  throw InputError("{} holds no model: no finished checkpoint, and no config.json{}", path.string(),
                   advice_on_snapshot(path));
}

std::unique_ptr<StoredModel> reopen_model(const fs::path& folder) {
  return fs::exists(manifest_path(folder)) ? open_checkpoint(folder) : open_model(folder);
}

}  // namespace kerf

#include "data/saved_dataset.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/error.h"
#include "core/input_limits.h"

namespace kerf {
namespace {

bool is_arrow_shard(const fs::path& entry) {
  return entry.extension() == ".arrow";
}

bool is_saved_split(const fs::path& entry) {
  std::error_code unseen;
  return fs::exists(entry / "state.json", unseen);
}

std::set<fs::path> listed_in(const fs::path& index, bool has_splits) try {
  const std::string text = read_file_under(index, int64_t{16} << 20, "a saved data set's index");
  check_json_nesting(text);
  const auto json = nlohmann::json::parse(text);
  if (!json.value("_indices_data_files", nlohmann::json()).empty())
    throw InputError("{} picks rows by their indices; save it again with a newer datasets library",
                     index.string());
  std::set<fs::path> listed;
  for (const nlohmann::json& entry : json.at(has_splits ? "splits" : "_data_files"))
    listed.insert(index.parent_path() / (has_splits ? entry : entry.at("filename")).get<std::string>());
  return listed;
} catch (const nlohmann::json::exception& failure) {
  throw InputError("cannot use {}: {}", index.string(), printable(failure.what()));
}

}  // namespace

void keep_to_saved_dataset(const fs::path& folder, std::set<fs::path>& entries) {
  const bool has_splits =
      entries.contains(folder / "dataset_dict.json") && std::ranges::any_of(entries, is_saved_split);
  const fs::path index = folder / (has_splits ? "dataset_dict.json" : "state.json");
  if (!has_splits && !(entries.contains(index) && std::ranges::any_of(entries, is_arrow_shard))) return;
  const std::set<fs::path> listed = listed_in(index, has_splits);
  for (const fs::path& path : listed) {
    if (!entries.contains(path))
      throw InputError("{} lists {}, which is missing", index.string(), printable(path.filename().string()));
  }
  std::erase_if(entries, [&](const fs::path& entry) {
    return !listed.contains(entry) && (is_arrow_shard(entry) || is_saved_split(entry));
  });
}

}  // namespace kerf

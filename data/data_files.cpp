#include "data/data_files.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <set>

#include "core/error.h"

namespace kerf {
namespace {

std::string lower_extension(const fs::path& path) {
  std::string extension = path.extension().string();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return extension;
}

bool is_among(const std::string& word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

// Whether the entry only accompanies a token file.
bool is_companion(const fs::path& entry, const std::set<fs::path>& entries) {
  const std::string name = entry.string();
  if (name.ends_with(kPreparedSuffix))
    return entries.contains(name.substr(0, name.size() - kPreparedSuffix.size()) + ".bin");
  return lower_extension(entry) == ".idx" && entries.contains(partner_of(entry, ".bin"));
}

void list_folder(const fs::path& folder, std::set<fs::path>& ancestors, std::vector<fs::path>& files) {
  const auto [own, is_new] = ancestors.insert(fs::canonical(folder));
  if (!is_new) throw InputError("the data folder {} is a link to a folder that holds it", folder.string());
  const std::set<fs::path> entries(fs::directory_iterator(folder), fs::directory_iterator{});
  for (const fs::path& entry : entries) {
    if (entry.filename().string().starts_with('.')) continue;
    if (fs::is_directory(entry)) {
      list_folder(entry, ancestors, files);
    } else if (!is_companion(entry, entries)) {
      files.push_back(entry);
    }
  }
  ancestors.erase(own);
}

std::vector<fs::path> files_at(const std::string& path) {
  if (fs::is_directory(path)) {
    std::set<fs::path> ancestors;
    std::vector<fs::path> files;
    list_folder(path, ancestors, files);
    if (files.empty()) throw InputError("the data folder {} holds no files", path);
    return files;
  }
  if (fs::exists(path)) return {path};
  if (fs::exists(path + ".idx") || fs::exists(path + ".bin")) return {path + ".bin"};
  return {fs::exists(path + ".BIN") ? path + ".BIN" : path};
}

proto::DataFormat format_by_name(const fs::path& path) {
  std::string extension = lower_extension(path);
  if (extension == ".idx") return proto::DATA_FORMAT_MEGATRON;
  if (extension == ".bin")
    return fs::exists(partner_of(path, ".idx")) ? proto::DATA_FORMAT_MEGATRON : proto::DATA_FORMAT_LLMC;
  if (is_among(extension, {".gz", ".gzip", ".zst", ".zstd"})) extension = lower_extension(path.stem());
  if (is_among(extension, {".jsonl", ".ndjson", ".jsonlines"})) return proto::DATA_FORMAT_JSONL;
  return extension == ".json" ? proto::DATA_FORMAT_AUTO : proto::DATA_FORMAT_TEXT;
}

// Text would pass for bare ids, two letters at a time.
void refuse_text_as_tokens(const DataFile& file) {
  const std::string extension = lower_extension(file.path);
  const bool is_text = is_among(extension, {".txt", ".md", ".json", ".jsonl", ".ndjson", ".gz", ".zst"});
  if (!file.holds_tokens() || extension == ".bin" || (file.is_named && !is_text)) return;
  throw InputError(
      "{} is declared as token ids, but its name is not that of a .bin file; name the token files alone, and "
      "give a format only to their entries, as in {{path: train.bin, format: nanogpt}}",
      file.path.string());
}

}  // namespace

fs::path partner_of(const fs::path& path, std::string extension) {
  if (is_among(path.extension().string(), {".BIN", ".IDX"})) {
    for (char& letter : extension) letter = static_cast<char>(std::toupper(letter));
  }
  return fs::path(path).replace_extension(extension);
}

std::vector<DataFile> list_files(const proto::DataSource& source, const proto::DataConfig& data) {
  const proto::DataFormat declared = source.has_format() ? source.format() : data.format();
  std::vector<DataFile> files;
  try {
    const bool is_named = !fs::is_directory(source.path());
    for (fs::path& path : files_at(source.path())) {
      const auto format = declared == proto::DATA_FORMAT_AUTO ? format_by_name(path) : declared;
      if (format == proto::DATA_FORMAT_MEGATRON && lower_extension(path) == ".idx" && fs::exists(path))
        path = partner_of(path, ".bin");
      if (!fs::exists(path)) throw InputError("the data file {} does not exist", path.string());
      if (!fs::is_regular_file(path))
        throw InputError("the data file {} is not a regular file", path.string());
      files.push_back(
          {std::move(path), format, source.has_field() ? source.field() : data.field(), is_named});
      refuse_text_as_tokens(files.back());
    }
  } catch (const fs::filesystem_error& failure) {
    throw InputError("cannot read {}: {}", failure.path1().string(), failure.code().message());
  }
  return files;
}

std::vector<DataFile> list_files(const proto::DataConfig& data) {
  std::vector<DataFile> files;
  for (const DataSources* sources : {&data.train(), &data.validation()}) {
    for (const proto::DataSource& source : *sources) {
      std::ranges::move(list_files(source, data), std::back_inserter(files));
      std::error_code unreadable;
      if (fs::is_directory(source.path()) &&
          fs::exists(source.path() + std::string(kPreparedSuffix), unreadable))
        throw InputError("{0} names both a folder and prepared tokens; write {0}/ or {0}.bin", source.path());
    }
  }
  return files;
}

}  // namespace kerf

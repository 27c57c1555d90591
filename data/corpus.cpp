#include "data/corpus.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "core/error.h"
#include "core/random.h"
#include "core/range.h"
#include "data/megatron_file.h"
#include "data/text_file.h"

namespace kerf {
namespace {

void old_folder(const fs::path& folder, std::vector<fs::path>& files) {
  const std::set<fs::path> entries(fs::directory_iterator(folder), fs::directory_iterator{});
  for (const fs::path& entry : entries) {
    if (entry.filename().string().starts_with('.')) continue;
    if (fs::is_directory(entry)) {
      old_folder(entry, files);
    } else if (entry.extension() != ".idx" || !entries.contains(fs::path(entry).replace_extension(".bin"))) {
      files.push_back(entry);  // a pair counts once
    }
  }
}

std::vector<fs::path> old_at(const std::string& path) {
  if (!fs::is_directory(path)) return {fs::exists(path) || !fs::exists(path + ".idx") ? path : path + ".bin"};
  std::vector<fs::path> files;
  old_folder(path, files);
  if (files.empty()) throw InputError("the data folder {} holds no files", path);
  return files;
}

// JSON would pass for text, and the model would learn its braces.
void refuse_other_formats(const fs::path& path) {
  std::string extension = path.extension().string();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  for (const char* other : {".jsonl", ".ndjson", ".gz", ".zst"}) {
    if (extension != other) continue;
    throw InputError("{}: this version of kerf reads plain text and Megatron token files, not {}",
                     path.string(), other);
  }
}

bool holds_tokens(const fs::path& path) {
  return path.extension() == ".bin" || path.extension() == ".idx";
}

std::vector<fs::path> old_files(const DataSources& sources) {
  std::vector<fs::path> files;
  try {
    for (const proto::DataSource& source : sources) {
      for (const fs::path& path : old_at(source.path())) {
        if (!fs::exists(path)) throw InputError("the data file {} does not exist", path.string());
        if (!fs::is_regular_file(path))
          throw InputError("the data file {} is not a regular file", path.string());
        refuse_other_formats(path);
        files.push_back(path);
      }
    }
  } catch (const fs::filesystem_error& failure) {
    throw InputError("cannot read {}: {}", failure.path1().string(), failure.code().message());
  }
  return files;
}

}  // namespace

DataKinds kinds_of(const proto::DataConfig& data) {
  DataKinds kinds;
  for (const DataSources* sources : {&data.train(), &data.validation()}) {
    for (const fs::path& path : old_files(*sources)) (holds_tokens(path) ? kinds.tokens : kinds.text) = true;
  }
  return kinds;
}

std::vector<fs::path> files_of(const DataSources& sources) {
  std::vector<fs::path> files;
  for (const fs::path& path : old_files(sources)) {
    files.push_back(path);
    const fs::path partner = fs::path(path).replace_extension(path.extension() == ".bin" ? ".idx" : ".bin");
    if (holds_tokens(path) && fs::exists(partner)) files.push_back(partner);
  }
  return files;
}

Corpus::Corpus(const DataSources& sources, const Tokenizer& tokenizer) {
  for (const fs::path& path : old_files(sources)) {
    add(holds_tokens(path) ? open_megatron_file(fs::path(path).replace_extension().string())
                           : open_text_file(path, tokenizer));
  }
}

void Corpus::add(std::unique_ptr<TokenSource> file) {
  starts_.push_back(size() + file->size());
  files_.push_back(std::move(file));
}

size_t Corpus::file_at(int64_t token) const {
  return std::ranges::upper_bound(starts_, token) - starts_.begin() - 1;
}

std::span<int64_t> Corpus::read_in_one_file(int64_t first, std::span<int64_t> ids) const {
  ensure(first >= 0 && first + std::ssize(ids) <= size(), "a read past the end of the data");
  const size_t index = file_at(first);
  const std::span<int64_t> part = ids.first(std::min(std::ssize(ids), starts_[index + 1] - first));
  files_[index]->read(first - starts_[index], part);
  return part;
}

void Corpus::read(int64_t first, std::span<int64_t> ids, int64_t vocab) const {
  while (!ids.empty()) {
    const std::span<int64_t> part = read_in_one_file(first, ids);
    const auto bad = std::ranges::find_if(part, [&](int64_t id) { return id < 0 || id >= vocab; });
    if (bad != part.end()) {
      const size_t index = file_at(first);
      throw InputError(
          "{} has the id {} at token offset {}, but the model's vocabulary is {}; check model.vocab "
          "and the tokenizer that made the file",
          files_[index]->path(), *bad, first - starts_[index] + (bad - part.begin()), vocab);
    }
    first += std::ssize(part);
    ids = ids.subspan(part.size());
  }
}

std::string Corpus::fingerprint(int64_t tokens) const {
  constexpr int64_t kWindows = 256;
  constexpr int64_t kWindowTokens = 4096;
  const Random mixer(0, "fingerprint");
  uint64_t hash = mixer.bits(tokens);
  std::vector<int64_t> ids(kWindowTokens);
  for (int64_t window = 0; window < kWindows; ++window) {
    const Range stretch = share(tokens, kWindows, window);
    for (int64_t first = std::max(stretch.begin, stretch.end - kWindowTokens); first < stretch.end;) {
      const std::span<int64_t> part = read_in_one_file(first, std::span(ids).first(stretch.end - first));
      for (const int64_t id : part) hash = mixer.bits(hash ^ static_cast<uint64_t>(id));
      first += std::ssize(part);
    }
  }
  return fmt::format("{:016x}", hash);
}

}  // namespace kerf

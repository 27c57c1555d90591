#include "data/side_files.h"

#include <vector>

#include "core/file_names.h"

namespace kerf {
namespace {

// Its runs of letters.
std::vector<std::string> words_of(const fs::path& path) {
  std::vector<std::string> words(1);
  for (const char letter : lower_case(path)) {
    if (letter >= 'a' && letter <= 'z') {
      words.back() += letter;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  return words;
}

bool has_word(const fs::path& path, std::initializer_list<std::string_view> wanted) {
  return std::ranges::any_of(words_of(path), [&](const std::string& word) { return is_among(word, wanted); });
}

}  // namespace

bool is_script_name(const fs::path& name) {
  return is_among(name.extension().string(),
                  {".py", ".pyc",  ".ipynb", ".sh", ".bash", ".bat",   ".ps1", ".slurm", ".sbatch",
                   ".r",  ".jl",   ".pl",    ".rb", ".js",   ".ts",    ".c",   ".cc",    ".cpp",
                   ".h",  ".java", ".go",    ".rs", ".sql",  ".scala", ".lua", ".php"}) ||
         is_among(name.string(), {"makefile", "dockerfile", "requirements.txt"});
}

bool is_metadata_name(const fs::path& name) {
  const std::string extension = name.extension();
  if (extension == ".npy")
    return has_word(name, {"mask", "masks", "position", "type", "idx", "index", "offsets", "lengths"});
  // What the datasets library leaves of a map or a shuffle, beside the rows that it came from.
  if (extension == ".arrow") return name.string().starts_with("cache-");
  return is_among(extension, {".yaml", ".yml", ".toml", ".cfg", ".ini", ".cff", ".bib", ".lock", ".pkl",
                              ".md5", ".sha1", ".sha256", ".png", ".jpg", ".jpeg", ".gif", ".svg", ".pdf"}) ||
         is_among(name.string(), {"merges.txt", "tokenizer.model", "thumbs.db", "_success", "_metadata",
                                  "_common_metadata"});
}

bool is_card_name(const fs::path& name) {
  const std::string text = name.string();
  return has_word(name, {"readme", "license", "licence", "licenses", "licences", "unlicense", "copying",
                         "datasheet", "datacard", "checksums"}) ||
         is_among(words_of(name).front(),
                  {"copyright", "notice", "citation", "changelog", "authors", "contributing", "terms"}) ||
         is_among(name.stem().string(), {"md5sums", "sha1sums", "sha256sums"}) || text.starts_with("cc-by") ||
         text.starts_with("cc0") || (name.extension() == ".md" && name.stem().string().ends_with("card"));
}

bool is_fixture_path(const fs::path& path) {
  return has_word(path, {"tests", "testdata", "fixture", "fixtures"});
}

NamedSplit split_in_name(const fs::path& path) {
  if (has_word(path, {"train", "training"})) return NamedSplit::training;
  return has_word(path, {"validation", "valid", "val", "dev", "eval", "test"}) ? NamedSplit::held_out
                                                                               : NamedSplit::none;
}

}  // namespace kerf

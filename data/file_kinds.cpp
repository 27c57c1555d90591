#include "data/file_kinds.h"

#include <array>
#include <cctype>

#include "core/file_names.h"
#include "data/text/json_shape.h"
#include "data/text/records.h"

namespace kerf {
namespace {

enum class FileRole : uint8_t {
  data,        // tokens, or records that are sure to be meant as such
  maybe_data,  // a table, an array or lines of JSON, without the field
  script,
  paper,  // a card, a licence, checksums, a picture or other metadata
  prose,
};

struct FileKind {
  FileRole role = FileRole::prose;
  proto::DataFormat format = proto::DATA_FORMAT_TEXT;  // if it is read as data
};

// In lower case, and without an archive's extension.
fs::path inner_name(const fs::path& path) {
  const fs::path name = lower_case(path.filename());
  return is_among(name.extension().string(), {".gz", ".gzip", ".zst", ".zstd"}) ? name.stem() : name;
}

bool is_script_name(const fs::path& name) {
  return is_among(
             name.extension().string(),
             {".py", ".pyc", ".ipynb", ".sh", ".bash", ".bat", ".ps1", ".slurm", ".sbatch", ".r",  ".jl",
              ".pl", ".rb",  ".js",    ".ts", ".c",    ".cc",  ".cpp", ".h",     ".java",   ".go", ".rs"}) ||
         is_among(name.string(), {"makefile", "dockerfile", "requirements.txt"});
}

bool is_paper_name(const fs::path& name) {
  const std::string extension = name.extension();
  if (is_among(extension, {".yaml", ".yml", ".toml", ".cfg", ".ini", ".cff", ".bib", ".lock", ".pkl", ".md5",
                           ".sha1", ".sha256", ".png", ".jpg", ".jpeg", ".gif", ".svg", ".pdf"}) ||
      is_among(name.string(), {"merges.txt", "tokenizer.model", "thumbs.db"})) {
    return true;
  }
  const std::string text = name.string();
  return is_among(text.substr(0, text.find_first_of(".-_ ")),
                  {"readme", "license", "licence", "licenses", "copying", "copyright", "notice", "citation",
                   "changelog", "authors", "contributing", "datasheet", "datacard", "checksums", "md5sums",
                   "sha1sums", "sha256sums"}) ||
         (extension == ".md" && name.stem().string().ends_with("card"));
}

// As in train.jsonl.00 and train.jsonl-00000-of-00010.
bool is_piece_of(const fs::path& name, std::string_view extension) {
  const std::string text = name.string();
  const size_t at = text.rfind(extension);
  const size_t end = at + extension.size();
  return at != std::string::npos && end < text.size() &&
         std::isalpha(static_cast<unsigned char>(text[end])) == 0;
}

// Most text shows at its first letter that it is no JSON.
bool may_start_json(const fs::path& path) {
  const std::string head = read_head(path, 1);
  return !head.empty() && std::isalnum(static_cast<unsigned char>(head[0])) == 0;
}

FileKind kind_of_table(const fs::path& path, proto::DataFormat format, const std::string& field) {
  return {find_dialect(path, format, field).has_column ? FileRole::data : FileRole::maybe_data, format};
}

FileKind kind_of_json(const fs::path& path, const std::string& field) {
  using enum JsonShape::Layout;
  if (inner_name(path) != lower_case(path.filename())) return {FileRole::data, proto::DATA_FORMAT_AUTO};
  const JsonShape shape = find_json_shape(path, field);
  if (shape.layout == lines) return {FileRole::data, proto::DATA_FORMAT_AUTO};
  if (shape.layout != array) return {FileRole::paper, proto::DATA_FORMAT_AUTO};
  return {shape.has_field ? FileRole::data : FileRole::maybe_data, proto::DATA_FORMAT_JSON};
}

FileKind kind_by_contents(const fs::path& path, const std::string& field) {
  if (!may_start_json(path)) return {};
  const JsonShape shape = find_json_shape(path, field);
  if (shape.layout == JsonShape::Layout::lines)
    return {shape.has_field ? FileRole::data : FileRole::maybe_data, proto::DATA_FORMAT_JSONL};
  return shape.has_field ? FileKind{FileRole::data, proto::DATA_FORMAT_JSON} : FileKind{};
}

FileKind kind_of(const fs::path& path, const std::string& field) try {
  const fs::path name = inner_name(path);
  const proto::DataFormat plainest = plainest_format(path);
  if (plainest == proto::DATA_FORMAT_AUTO) return kind_of_json(path, field);
  if (plainest != proto::DATA_FORMAT_TEXT) return {FileRole::data, plainest};
  if (name.extension() == ".csv") return kind_of_table(path, proto::DATA_FORMAT_CSV, field);
  if (name.extension() == ".tsv") return kind_of_table(path, proto::DATA_FORMAT_TSV, field);
  if (is_script_name(name)) return {FileRole::script};
  if (is_paper_name(name)) return {FileRole::paper};
  if (is_piece_of(name, ".jsonl") || is_piece_of(name, ".ndjson"))
    return {FileRole::data, proto::DATA_FORMAT_JSONL};
  if (is_piece_of(name, ".csv")) return kind_of_table(path, proto::DATA_FORMAT_CSV, field);
  if (is_piece_of(name, ".tsv")) return kind_of_table(path, proto::DATA_FORMAT_TSV, field);
  return kind_by_contents(path, field);
} catch (const StreamFault&) {
  return {FileRole::data, plainest_format(path)};  // the reader reports it, in its turn
}

// A source tree may have a table or a fixture among its code, and a data set a script or two beside its
// records.
bool is_data_set(const std::vector<DataFile>& files, const std::vector<FileKind>& kinds) {
  constexpr int64_t kUsualScripts = 3;
  struct Tally {
    int64_t files = 0;
    uintmax_t bytes = 0;
  };
  std::array<Tally, 5> tallies;  // by role
  for (size_t i = 0; i < files.size(); ++i) {
    Tally& tally = tallies.at(static_cast<size_t>(kinds[i].role));
    ++tally.files;
    tally.bytes += fs::file_size(files[i].path);
  }
  const auto& [data, maybe_data, scripts, papers, prose] = tallies;
  if (data.files > 0)
    return scripts.files <= std::max(kUsualScripts, data.files) || scripts.bytes <= data.bytes;
  return maybe_data.files > 0 && prose.files == 0 && scripts.files <= maybe_data.files &&
         scripts.bytes <= maybe_data.bytes && papers.files <= kUsualScripts + maybe_data.files;
}

}  // namespace

proto::DataFormat plainest_format(const fs::path& path) {
  if (has_extension(path, ".idx")) return proto::DATA_FORMAT_MEGATRON;
  if (has_extension(path, ".npy")) return proto::DATA_FORMAT_NPY;
  if (has_extension(path, ".bin"))
    return fs::exists(partner_of(path, ".idx")) ? proto::DATA_FORMAT_MEGATRON : proto::DATA_FORMAT_LLMC;
  const std::string extension = inner_name(path).extension();
  if (is_among(extension, {".jsonl", ".ndjson", ".jsonlines"})) return proto::DATA_FORMAT_JSONL;
  return extension == ".json" ? proto::DATA_FORMAT_AUTO : proto::DATA_FORMAT_TEXT;
}

proto::DataFormat recognize_format(const fs::path& path, const std::string& field) {
  const proto::DataFormat plainest = plainest_format(path);
  return plainest == proto::DATA_FORMAT_TEXT ? kind_of(path, field).format : plainest;
}

std::vector<DataFile> sort_out_folder(std::vector<DataFile>& files, proto::DataFormat declared) {
  std::vector<FileKind> kinds;
  kinds.reserve(files.size());
  for (const DataFile& file : files) kinds.push_back(kind_of(file.path, file.field));
  const bool is_declared = declared != proto::DATA_FORMAT_AUTO;
  const bool holds_data = is_declared || is_data_set(files, kinds);
  std::vector<DataFile> kept;
  std::vector<DataFile> left_out;
  for (size_t i = 0; i < files.size(); ++i) {
    DataFile& file = files[i];
    const auto [role, format] = kinds[i];
    file.format = is_declared ? declared : (holds_data ? format : plainest_format(file.path));
    const bool accompanies = holds_data && (role == FileRole::script || role == FileRole::paper);
    (accompanies ? left_out : kept).push_back(std::move(file));
  }
  files = std::move(kept);
  return left_out;
}

}  // namespace kerf

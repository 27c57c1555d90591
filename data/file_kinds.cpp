#include "data/file_kinds.h"

#include <array>
#include <cctype>
#include <set>

#include "core/file_names.h"
#include "data/side_files.h"
#include "data/text/arrow_blocks.h"
#include "data/text/json_shape.h"
#include "data/text/records.h"

namespace kerf {
namespace {

enum class FileRole : uint8_t {
  data,        // tokens, or records that are sure to be meant as such
  maybe_data,  // a table, an array or lines of JSON, without the field
  wrapped,     // an object with records deeper in, which is refused and never just left out
  script,
  paper,  // a card, a licence, checksums, a picture or other metadata
  prose,
};

struct FileKind {
  FileRole role = FileRole::prose;
  proto::DataFormat format = proto::DATA_FORMAT_TEXT;  // if it is read as data
  bool is_list = false;                                // an array of something else than objects
};

// In lower case, and without an archive's extension.
fs::path inner_name(const fs::path& path) {
  const fs::path name = lower_case(path.filename());
  return is_among(name.extension().string(), {".gz", ".gzip", ".zst", ".zstd"}) ? name.stem() : name;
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
  if (shape.has_field) return {FileRole::data, proto::DATA_FORMAT_JSON};
  if (shape.hides_field) return {FileRole::wrapped, proto::DATA_FORMAT_AUTO};
  if (shape.layout != array) return {FileRole::paper, proto::DATA_FORMAT_AUTO};
  return {FileRole::maybe_data, proto::DATA_FORMAT_JSON, !shape.has_objects};
}

FileKind kind_by_contents(const fs::path& path, const std::string& field) {
  if (const auto format = arrow_format_of(read_head(path, 8))) return {FileRole::data, *format};
  if (!may_start_json(path)) return {};
  const JsonShape shape = find_json_shape(path, field);
  if (shape.layout == JsonShape::Layout::lines)
    return {shape.has_field ? FileRole::data : FileRole::maybe_data, proto::DATA_FORMAT_JSONL};
  if (shape.has_field) return {FileRole::data, proto::DATA_FORMAT_JSON};
  const bool has_records = shape.layout == JsonShape::Layout::array && shape.has_objects;
  return has_records ? FileKind{FileRole::maybe_data, proto::DATA_FORMAT_JSON} : FileKind{};
}

FileKind kind_of(const fs::path& path, const std::string& field) try {
  const fs::path name = inner_name(path);
  const proto::DataFormat plainest = plainest_format(path);
  if (plainest == proto::DATA_FORMAT_AUTO) return kind_of_json(path, field);
  if (is_metadata_name(name)) return {FileRole::paper, plainest};
  if (plainest != proto::DATA_FORMAT_TEXT) return {FileRole::data, plainest};
  if (name.extension() == ".csv") return kind_of_table(path, proto::DATA_FORMAT_CSV, field);
  if (name.extension() == ".tsv") return kind_of_table(path, proto::DATA_FORMAT_TSV, field);
  if (is_script_name(name)) return {FileRole::script};
  if (is_piece_of(name, ".jsonl") || is_piece_of(name, ".ndjson"))
    return {FileRole::data, proto::DATA_FORMAT_JSONL};
  if (is_piece_of(name, ".csv")) return kind_of_table(path, proto::DATA_FORMAT_CSV, field);
  if (is_piece_of(name, ".tsv")) return kind_of_table(path, proto::DATA_FORMAT_TSV, field);
  if (is_piece_of(name, ".json")) {
    if (const FileKind json = kind_of_json(path, field); json.role == FileRole::maybe_data) return json;
  }
  const FileKind kind = kind_by_contents(path, field);
  return kind.role == FileRole::prose && is_card_name(name) ? FileKind{FileRole::paper} : kind;
} catch (const StreamFault&) {
  return {FileRole::data, plainest_format(path)};  // the reader reports it, in its turn
}

struct Tally {
  uintmax_t files = 0;
  uintmax_t bytes = 0;
};

// What the kinds of a folder's files say of each other.
class FolderCensus {
 public:
  FolderCensus(const fs::path& folder, const std::vector<DataFile>& files,
               const std::vector<FileKind>& kinds) {
    const bool has_scripts = std::ranges::count(kinds, FileRole::script, &FileKind::role) > 0;
    for (size_t i = 0; i < files.size(); ++i) {
      const FileKind& kind = kinds[i];
      const fs::path& path = files[i].path;
      if (kind.role != FileRole::script && has_scripts && is_fixture_path(path.lexically_relative(folder)))
        continue;
      Tally& tally = tallies_.at(static_cast<size_t>(kind.role));
      ++tally.files;
      tally.bytes += fs::file_size(path);
      if (kind.role == FileRole::prose && may_be_card(path)) ++cards_;
      if (kind.role != FileRole::data) continue;
      formats_.insert(kind.format == proto::DATA_FORMAT_AUTO ? proto::DATA_FORMAT_JSON : kind.format);
      has_tokens_ = has_tokens_ || DataFile{.format = kind.format}.holds_tokens();
    }
  }

  // A source tree may have a table among its code, and a data set a few scripts beside its records. The more
  // scripts there are, the more the records must outweigh them.
  bool is_data_set() const {
    const auto& [data, maybe_data, wrapped, scripts, papers, prose] = tallies_;
    if (data.files > 0)
      return scripts.files <= std::max(kFew, data.files) ||
             scripts.bytes <= kFew * data.bytes / scripts.files;
    constexpr uintmax_t kClearly = 10;
    const uintmax_t records = maybe_data.files + wrapped.files;
    return maybe_data.bytes + wrapped.bytes > prose.bytes + kClearly * scripts.bytes &&
           papers.files <= kFew + records;
  }

  // In a data set. Records without the field are metadata if they are of another form than the data, and
  // less of it. Otherwise they are more likely data whose field is misnamed, which the reader reports.
  bool only_accompanies(const fs::path& path, const FileKind& kind) const {
    const Tally& data = tallies_.front();
    switch (kind.role) {
      case FileRole::script:
      case FileRole::paper: return true;
      case FileRole::prose: return may_be_card(path) && cards_ <= kFew;
      case FileRole::maybe_data:
        return has_tokens_ ||
               (fs::file_size(path) < data.bytes && (kind.is_list || !formats_.contains(kind.format)));
      default: return false;
    }
  }

 private:
  static constexpr uintmax_t kFew = 3;

  static bool may_be_card(const fs::path& path) {
    constexpr uintmax_t kLongestCard = 32 << 10;
    return (has_extension(path, ".md") || has_extension(path, ".rst")) && fs::file_size(path) <= kLongestCard;
  }

  std::array<Tally, 6> tallies_;  // by role
  uintmax_t cards_ = 0;
  std::set<proto::DataFormat> formats_;  // of what is sure to be data
  bool has_tokens_ = false;
};

}  // namespace

proto::DataFormat plainest_format(const fs::path& path) {
  if (has_extension(path, ".idx")) return proto::DATA_FORMAT_MEGATRON;
  if (has_extension(path, ".npy")) return proto::DATA_FORMAT_NPY;
  if (has_extension(path, ".bin"))
    return fs::exists(partner_of(path, ".idx")) ? proto::DATA_FORMAT_MEGATRON : proto::DATA_FORMAT_LLMC;
  if (has_extension(path, ".parquet")) return proto::DATA_FORMAT_PARQUET;
  if (has_extension(path, ".arrow") || has_extension(path, ".feather")) return proto::DATA_FORMAT_ARROW;
  const std::string extension = inner_name(path).extension();
  if (is_among(extension, {".jsonl", ".ndjson", ".jsonlines"})) return proto::DATA_FORMAT_JSONL;
  return extension == ".json" ? proto::DATA_FORMAT_AUTO : proto::DATA_FORMAT_TEXT;
}

proto::DataFormat recognize_format(const fs::path& path, const std::string& field) {
  const proto::DataFormat plainest = plainest_format(path);
  return plainest == proto::DATA_FORMAT_TEXT ? kind_of(path, field).format : plainest;
}

std::vector<DataFile> sort_out_folder(const fs::path& folder, std::vector<DataFile>& files,
                                      proto::DataFormat declared) {
  std::vector<FileKind> kinds;
  kinds.reserve(files.size());
  for (const DataFile& file : files) kinds.push_back(kind_of(file.path, file.field));
  const FolderCensus census(folder, files, kinds);
  const bool is_declared = declared != proto::DATA_FORMAT_AUTO;
  const bool holds_data = is_declared || census.is_data_set();
  std::vector<DataFile> kept;
  std::vector<DataFile> left_out;
  for (size_t i = 0; i < files.size(); ++i) {
    DataFile& file = files[i];
    file.format = is_declared ? declared : (holds_data ? kinds[i].format : plainest_format(file.path));
    file.is_in_data_set = holds_data;
    const bool is_meant = is_declared && kinds[i].role == FileRole::maybe_data && kinds[i].format == declared;
    const bool accompanies = holds_data && !is_meant && census.only_accompanies(file.path, kinds[i]);
    (accompanies ? left_out : kept).push_back(std::move(file));
  }
  files = std::move(kept);
  return left_out;
}

}  // namespace kerf

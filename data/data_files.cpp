#include "data/data_files.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "core/checksum.h"
#include "core/error.h"
#include "core/file_names.h"
#include "core/hub_cache.h"
#include "data/examples/example_record.h"
#include "data/file_kinds.h"
#include "data/listing.h"
#include "data/prepared_record.h"
#include "data/side_files.h"

namespace kerf {
namespace {

// Text would pass for bare ids, two letters at a time.
void refuse_text_as_tokens(const DataFile& file) {
  const std::string extension = lower_case(file.path.extension());
  const bool is_text = is_among(extension, {".txt", ".md", ".json", ".jsonl", ".ndjson", ".csv", ".tsv",
                                            ".gz", ".zst", ".parquet", ".arrow"});
  if (!file.holds_tokens() || is_among(extension, {".bin", ".npy"}) || (file.is_named && !is_text)) return;
  throw InputError(
      "{} is declared as token ids, but its name is not that of a .bin file; name the token files alone, and "
      "give a format only to their entries, as in {{path: train.bin, format: nanogpt}}",
      file.path.string());
}

bool is_dataset_name(const fs::path& path) {
  return HubName::parse(path) && path.has_parent_path() && !path.has_extension() &&
         !fs::exists(path.parent_path());
}

void require_regular_file(const fs::path& path) {
  if (!fs::exists(path))
    throw InputError(
        "the data file {} does not exist{}", path.string(),
        is_dataset_name(path) ? "; if that is a data set on the Hub, download it and name its files" : "");
  if (!fs::is_regular_file(path)) throw InputError("the data file {} is not a regular file", path.string());
}

// `headline` has a place for the folder's name.
void note_files(const std::vector<DataFile>& files, const std::string& folder,
                fmt::format_string<const std::string&> headline, std::vector<std::string>* notes) {
  constexpr size_t kMostNames = 20;
  if (notes == nullptr || files.empty()) return;
  std::vector<std::string> names;
  for (size_t i = 0; i < std::min(files.size(), kMostNames); ++i)
    names.push_back(files[i].path.lexically_relative(root_of(folder)));
  if (files.size() > kMostNames) names.push_back(fmt::format("and {} more", files.size() - kMostNames));
  notes->push_back(fmt::format("{}: {}", fmt::format(headline, folder), fmt::join(names, ", ")));
}

// One record speaks for all of a source's files, as a folder may have thousands.
void recognize_examples(std::vector<DataFile>& files, const std::string& source, bool are_declared,
                        std::vector<std::string>* notes) {
  const auto has_records = [](const DataFile& file) {
    return file.format == proto::DATA_FORMAT_JSONL || file.format == proto::DATA_FORMAT_JSON ||
           is_columnar(file.format) ||
           (file.format == proto::DATA_FORMAT_AUTO && (file.is_named || file.is_in_data_set));
  };
  FirstRecord found;
  const auto first = std::ranges::find_if(files, [&](const DataFile& file) {
    return has_records(file) && !(found = look_at_first_record(file)).is_empty;
  });
  const ExampleKind kind = found.kind;
  if (kind == ExampleKind::none && are_declared) {
    throw InputError(
        "{} is declared as examples, but does not start with a record that has messages, conversations, "
        "prompt and completion, instruction and output, or input_ids",
        source);
  }
  if (kind == ExampleKind::none) return;
  if (found.has_text && !are_declared) {
    if (notes != nullptr) {
      notes->push_back(
          fmt::format("{} is read as plain text from its field {:?}, so all of that is trained on; for its "
                      "examples, set data.format=examples",
                      source, first->field));
    }
    return;
  }
  for (DataFile& file : files) {
    if (has_records(file)) file.examples = kind;
  }
}

std::vector<DataFile> list_source(const proto::DataSource& source, const proto::DataConfig& data,
                                  std::vector<std::string>* notes) {
  const proto::DataFormat asked = source.has_format() ? source.format() : data.format();
  const proto::DataFormat declared = asked == proto::DATA_FORMAT_EXAMPLES ? proto::DATA_FORMAT_AUTO : asked;
  const bool is_named = !is_glob(source.path()) && !fs::is_directory(source.path());
  std::vector<DataFile> files;
  for (fs::path& path : files_at(source.path())) {
    require_regular_file(path);
    files.push_back(
        {std::move(path), declared, source.has_field() ? source.field() : data.field(), is_named});
  }
  if (!is_named && !data.every_file() && declared != proto::DATA_FORMAT_TEXT) {
    const std::vector<DataFile> left_out = sort_out_folder(root_of(source.path()), files, declared);
    std::vector<DataFile> prose;
    std::ranges::copy_if(files, std::back_inserter(prose), [](const DataFile& file) {
      return file.is_in_data_set && file.format == proto::DATA_FORMAT_TEXT;
    });
    note_files(prose, source.path(), "read as text beside the data of {}", notes);
    note_files(left_out, source.path(), "left out of {}, as they only accompany its data", notes);
    if (files.empty())
      throw InputError("the data folder {} holds only cards, licences and scripts", source.path());
  } else if (declared == proto::DATA_FORMAT_AUTO) {
    for (DataFile& file : files)
      file.format = data.every_file() ? plainest_format(file.path) : recognize_format(file.path, file.field);
    if (notes != nullptr && is_named && data.every_file() &&
        is_table(recognize_format(files[0].path, files[0].field)))
      notes->push_back(source.path() +
                       " is read as text, since data.every_file is set; for its rows, declare its format");
  }
  for (DataFile& file : files) {
    if (file.format == proto::DATA_FORMAT_MEGATRON) {
      if (has_extension(file.path, ".idx")) file.path = partner_of(file.path, ".bin");
      require_regular_file(file.path);
      file.record = megatron_file(file.path).record;
    }
    if (file.record && file.record->has_examples())
      throw InputError("{} holds examples as one run packed them; name the examples' own files",
                       file.path.string());
    refuse_text_as_tokens(file);
  }
  recognize_examples(files, source.path(), asked == proto::DATA_FORMAT_EXAMPLES, notes);
  return files;
}

// Its own, and those of the files that it was prepared from.
std::vector<std::string> marks_of(const DataFile& file) {
  std::vector<std::string> marks{file_mark(file.path), place_mark(file.path)};
  if (file.record)
    marks.insert(marks.end(), file.record->input_marks().begin(), file.record->input_marks().end());
  return marks;
}

std::map<std::string, fs::path> validation_files_by_mark(const proto::DataConfig& data) {
  std::map<std::string, fs::path> files;
  for (const proto::DataSource& source : data.validation()) {
    try {
      for (const DataFile& file : list_validation_files(source, data)) {
        for (const std::string& mark : marks_of(file)) files.emplace(mark, file.path);
      }
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): whoever reads that source reports it
    }
  }
  return files;
}

void take_out_validation(std::vector<DataFile>& files, const std::string& source,
                         const std::map<std::string, fs::path>& validation, std::vector<std::string>* notes) {
  std::vector<DataFile> kept;
  std::vector<DataFile> held_out;
  for (DataFile& file : files) {
    const std::vector<std::string> marks = marks_of(file);
    const auto shared =
        std::ranges::find_if(marks, [&](const auto& mark) { return validation.contains(mark); });
    if (shared != marks.end() && (file.is_named || shared != marks.begin())) {
      throw InputError(
          "{} of data.train {} {} of data.validation, which would be trained on; {}, or use "
          "data.validation_split in place of data.validation",
          file.path.string(),
          shared == marks.begin() ? "is the same data as" : "was prepared from the same data as",
          validation.at(*shared).string(),
          shared == marks.begin() ? "name other files" : "prepare it again without that");
    }
    (shared == marks.end() ? kept : held_out).push_back(std::move(file));
  }
  if (kept.empty()) {
    throw InputError(
        "all of {} in data.train is validation data too; name other files, or use data.validation_split in "
        "place of data.validation",
        source);
  }
  note_files(held_out, source, "left out of {}, as they are validation data", notes);
  files = std::move(kept);
}

// A published data set has its splits side by side.
void keep_to_split(NamedSplit wanted, std::vector<DataFile>& files, const std::string& folder,
                   std::vector<std::string>* notes) {
  const fs::path root = root_of(folder);
  const auto split = [&](const DataFile& file) {
    return file.is_in_data_set ? split_in_name(file.path.lexically_relative(root)) : NamedSplit::none;
  };
  if (std::ranges::count(files, wanted, split) == 0) return;
  const auto others = std::ranges::stable_partition(
      files, [&](const DataFile& file) { return split(file) == wanted || split(file) == NamedSplit::none; });
  const std::vector<DataFile> left_out(others.begin(), others.end());
  files.erase(others.begin(), others.end());
  wanted == NamedSplit::training
      ? note_files(left_out, folder, "left out of {}, as they are named as other splits than train", notes)
      : note_files(left_out, folder, "not evaluated on in {}, as they are named as its train split", notes);
}

// Each source holds out its own end, which another may have further in. Equal sources have equal ends.
void refuse_overlap_under_split(const std::vector<std::vector<DataFile>>& sources) {
  std::set<std::vector<std::string>> distinct;
  std::map<std::string, fs::path> seen;
  for (const std::vector<DataFile>& files : sources) {
    std::vector<std::string> own(files.size());
    std::ranges::transform(files, own.begin(), [](const DataFile& file) { return file_mark(file.path); });
    if (!distinct.insert(own).second) continue;
    for (const DataFile& file : files) {
      for (const std::string& mark : marks_of(file)) {
        const auto [earlier, is_new] = seen.emplace(mark, file.path);
        if (is_new) continue;
        throw InputError(
            "data.train has the same data twice, as {} and {}, so what data.validation_split holds out of "
            "one could be trained on in the other; name it once",
            earlier->second.string(), file.path.string());
      }
    }
  }
}

}  // namespace

std::string place_mark(const fs::path& path) {
  return to_hexadecimal(checksum_of(fmt::format("{} {}", fs::file_size(path), fs::canonical(path).string())));
}

fs::path partner_of(const fs::path& path, std::string extension) {
  if (is_among(path.extension().string(), {".BIN", ".IDX"})) {
    for (char& letter : extension) letter = static_cast<char>(std::toupper(letter));
  }
  return fs::path(path).replace_extension(extension);
}

std::vector<DataFile> list_files(const proto::DataSource& source, const proto::DataConfig& data,
                                 std::vector<std::string>* notes) {
  try {
    std::error_code unreadable;
    if (fs::is_directory(source.path()) &&
        fs::exists(source.path() + std::string(kPreparedSuffix), unreadable))
      throw InputError("{0} names both a folder and prepared tokens; write {0}/ or {0}.bin", source.path());
    return list_source(source, data, notes);
  } catch (const fs::filesystem_error& failure) {
    throw InputError("cannot read {}: {}", failure.path1().string(), failure.code().message());
  }
}

std::vector<std::vector<DataFile>> list_training_files(const proto::DataConfig& data,
                                                       std::vector<std::string>* notes) {
  std::vector<std::vector<DataFile>> sources;
  if (data.train().empty()) return sources;
  const std::map<std::string, fs::path> validation = validation_files_by_mark(data);
  for (const proto::DataSource& source : data.train()) {
    sources.push_back(list_files(source, data, notes));
    if (!validation.empty()) take_out_validation(sources.back(), source.path(), validation, notes);
    keep_to_split(NamedSplit::training, sources.back(), source.path(), notes);
  }
  if (data.validation_split() > 0) refuse_overlap_under_split(sources);
  return sources;
}

std::vector<DataFile> list_validation_files(const proto::DataSource& source, const proto::DataConfig& data,
                                            std::vector<std::string>* notes) {
  std::vector<DataFile> files = list_files(source, data, notes);
  const size_t listed = files.size();
  keep_to_split(NamedSplit::held_out, files, source.path(), notes);
  for (DataFile& file : files) file.is_beside_train_split = files.size() < listed;
  return files;
}

std::vector<DataFile> list_files(const proto::DataConfig& data, std::vector<std::string>* notes) {
  std::vector<DataFile> files;
  for (std::vector<DataFile>& source : list_training_files(data, notes))
    std::ranges::move(source, std::back_inserter(files));
  for (const proto::DataSource& source : data.validation())
    std::ranges::move(list_validation_files(source, data, notes), std::back_inserter(files));
  return files;
}

}  // namespace kerf

#include "coordinator/setup/data_kinds.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/error.h"
#include "data/dataset.h"
#include "data/prepared_record.h"
#include "data/token_file.h"

namespace kerf {

DataKinds kinds_of(const proto::DataConfig& data) {
  DataKinds kinds;
  for (const DataFile& file : list_files(data, &kinds.notes)) {
    if (!file.record) {
      kinds.examples = kinds.examples || file.examples != ExampleKind::none;
      kinds.completions = kinds.completions || file.examples == ExampleKind::completions;
      kinds.conversations = kinds.conversations || file.examples == ExampleKind::conversations;
      (file.holds_tokens() || file.examples == ExampleKind::ids ? kinds.unrecorded_tokens : kinds.text) =
          true;
      continue;
    }
    const proto::Prepared& record = *file.record;
    if (const int64_t tokens = open_token_file(file)->size(); tokens != record.tokens()) {
      throw InputError(
          "{}{} describes {} tokens, but {} has {}; if another tool made that, remove the former",
          fs::path(file.path).replace_extension().string(), kPreparedSuffix, record.tokens(),
          file.path.string(), tokens);
    }
    const DataFile& first = kinds.recorded ? *kinds.recorded : kinds.recorded.emplace(file);
    if (record.tokenizer_fingerprint() != first.record->tokenizer_fingerprint()) {
      throw InputError(
          "{} was prepared with the tokenizer {}, but {} with another, {}; prepare one of them again",
          first.path.string(), first.record->tokenizer(), file.path.string(), record.tokenizer());
    }
    if (!record.has_start()) continue;
    const DataFile& started = kinds.with_start ? *kinds.with_start : kinds.with_start.emplace(file);
    if (ids_of(record.start()) != ids_of(started.record->start())) {
      throw InputError("{} was prepared with --bos {}, but {} with --bos {}; prepare one of them again",
                       started.path.string(), describe_start(started.record->start()), file.path.string(),
                       describe_start(record.start()));
    }
  }
  return kinds;
}

std::string describe_start(const proto::DocumentStart& start) {
  return start.ids().empty() ? "none" : fmt::format("{}", fmt::join(start.ids(), ","));
}

}  // namespace kerf

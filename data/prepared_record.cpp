#include "data/prepared_record.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>

#include "core/error.h"

namespace kerf {

std::optional<proto::Prepared> read_record(const fs::path& path) {
  constexpr uintmax_t kLargestRecord = 1 << 20;
  std::error_code failure;
  if (!fs::exists(path, failure)) return std::nullopt;
  proto::Prepared record;
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;  // a later kerf may add some
  const bool is_sound =
      fs::file_size(path, failure) <= kLargestRecord &&
      google::protobuf::util::JsonStringToMessage(read_file(path), &record, options).ok() &&
      record.has_tokenizer_fingerprint() && record.has_tokens() && record.has_end_of_document() &&
      0 <= record.end_of_document() && record.end_of_document() < record.vocab() &&
      std::ranges::all_of(record.start().ids(), [&](int32_t id) { return 0 <= id && id < record.vocab(); });
  if (!is_sound)
    throw InputError("{} is damaged; prepare the data again, or remove that file to use them unchecked",
                     path.string());
  return record;
}

DataFile megatron_file(const fs::path& bin) {
  DataFile file{bin, proto::DATA_FORMAT_MEGATRON};
  if (auto record = read_prepared(fs::path(bin).replace_extension()))
    file.record = std::make_shared<const proto::Prepared>(std::move(*record));
  return file;
}

std::string time_of_modification(const fs::path& path) {
  const auto time = std::chrono::file_clock::to_sys(fs::last_write_time(path));
  return std::to_string(std::chrono::nanoseconds(time.time_since_epoch()).count());
}

}  // namespace kerf

#pragma once

#include <string>
#include <vector>

#include "core/file.h"
#include "proto/config.pb.h"

// Which files a config's data names, and what each holds.
namespace kerf {

using DataSources = google::protobuf::RepeatedPtrField<proto::DataSource>;

// Beside X.bin, if `kerf prepare` made it.
inline constexpr std::string_view kPreparedSuffix = ".kerf.json";

struct DataFile {
  fs::path path;  // of a Megatron pair, the .bin
  // AUTO stands for raw text whose name leaves open whether it is JSON Lines: a .json file, compressed or
  // not.
  proto::DataFormat format = proto::DATA_FORMAT_TEXT;
  std::string field;      // of a JSON line
  bool is_named = false;  // by the user, and not just found in a folder

  bool holds_tokens() const {
    return format == proto::DATA_FORMAT_MEGATRON || format == proto::DATA_FORMAT_LLMC ||
           format == proto::DATA_FORMAT_NANOGPT;
  }
};

// `data` gives the defaults. A folder gives its files in the order of their paths, but for hidden ones.
std::vector<DataFile> list_files(const proto::DataSource& source, const proto::DataConfig& data);
// Of the training data, then of the validation data.
std::vector<DataFile> list_files(const proto::DataConfig& data);

// The file with the same stem and that extension, in the case of `path`'s own: X.IDX for X.BIN.
fs::path partner_of(const fs::path& path, std::string extension);

}  // namespace kerf

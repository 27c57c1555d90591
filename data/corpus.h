#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/file.h"
#include "data/data_files.h"
#include "data/token_source.h"
#include "data/tokenizer/tokenizer.h"
#include "proto/config.pb.h"

namespace kerf {

// Which kinds of file the training and validation data have, by their names alone.
struct DataKinds {
  bool text = false;
  bool tokens = false;
};
DataKinds kinds_of(const proto::DataConfig& data);

// Every file that is opened to read the sources, in order.
std::vector<fs::path> files_of(const DataSources& sources);

// The files that a config names, end to end as one stream. A folder gives its files in the order of their
// paths, but for hidden ones.
class Corpus {
 public:
  // The tokenizer is for text files, and is not kept.
  explicit Corpus(const DataSources& sources, const Tokenizer& tokenizer = ByteTokenizer());

  int64_t size() const { return starts_.back(); }
  // Sample i is tokens i * seq_len to (i + 1) * seq_len inclusive.
  int64_t samples(int64_t seq_len) const { return std::max<int64_t>(0, size() - 1) / seq_len; }

  // An id that is not below `vocab` is an InputError that names its file and offset.
  void read(int64_t first, std::span<int64_t> ids, int64_t vocab) const;
  // Of the first `tokens` ids: of them all up to about a million, else of as many in evenly spaced windows.
  // It does not depend on how they are cut into files. Checkpoints store it.
  std::string fingerprint(int64_t tokens) const;

 private:
  size_t file_at(int64_t token) const;
  // Reads no further than the end of the file that `first` is in, and returns the part that it filled.
  std::span<int64_t> read_in_one_file(int64_t first, std::span<int64_t> ids) const;
  void add(std::unique_ptr<TokenSource> file);

  std::vector<std::unique_ptr<TokenSource>> files_;
  std::vector<int64_t> starts_{0};  // of each file, then the end
};

}  // namespace kerf

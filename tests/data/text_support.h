#pragma once

#include <string>
#include <vector>

#include "data/text/encode_documents.h"

// What the tests of raw text share.
namespace kerf::test {

using Documents = std::vector<std::string>;

inline std::vector<DataFile> files_named(const std::vector<std::string>& paths, proto::DataConfig data = {}) {
  for (const std::string& path : paths) data.add_train()->set_path(path);
  return list_files(data);
}

struct TextRead {
  Documents documents;
  TextCounts counts;
};

// Through the bytes tokenizer and back.
inline TextRead read_raw_text(const std::vector<std::string>& paths, int threads = 2,
                              const proto::DataConfig& data = {}) {
  const ByteTokenizer bytes;
  TextRead read{.documents = {""}};
  const auto sink = [&](std::span<const int32_t> ids, std::span<const size_t> ends) {
    const int32_t* from = ids.data();
    for (const size_t end : ends) {
      ensure(ids[end - 1] == ByteTokenizer::kEndOfDocument, "a document lacks its end");
      read.documents.back().append(from, ids.data() + end - 1);
      read.documents.emplace_back();
      from = ids.data() + end;
    }
    read.documents.back().append(from, ids.data() + ids.size());
  };
  read.counts = encode_documents(
      files_named(paths, data), {bytes, ByteTokenizer::kEndOfDocument, data.skip_bad_lines(), threads}, sink);
  ensure(read.documents.back().empty(), "ids follow the last document");
  read.documents.pop_back();
  return read;
}

inline std::string repeat_text(std::string_view text, size_t times) {
  std::string all(times == 0 ? "" : text);
  while (all.size() < text.size() * times) all += all.substr(0, text.size() * times - all.size());
  return all;
}

}  // namespace kerf::test

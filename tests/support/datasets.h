#pragma once

#include "data/samples.h"

namespace kerf::test {

inline proto::DataConfig data_of(const std::vector<std::string>& paths,
                                 const std::vector<double>& weights = {}) {
  proto::DataConfig data;
  for (const std::string& path : paths) data.add_train()->set_path(path);
  for (int i = 0; i < std::ssize(weights); ++i) data.mutable_train(i)->set_weight(weights[i]);
  data.set_seq_len(4);
  return data;
}

// Its text is read as bytes.
inline Dataset open_as_bytes(const proto::DataConfig& data) {
  const ByteTokenizer bytes;
  return open_dataset(data, text_in_memory({bytes, ByteTokenizer::kEndOfDocument}));
}

inline std::vector<int64_t> ids_in(const Corpus& corpus, int64_t vocab = 1 << 20) {
  std::vector<int64_t> ids(corpus.size());
  corpus.read(0, ids, vocab);
  return ids;
}

}  // namespace kerf::test

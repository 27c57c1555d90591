#pragma once

#include <optional>

#include "data/text/encode_documents.h"
#include "proto/prepared.pb.h"

// Raw text as a Megatron token file: PREFIX.bin and PREFIX.idx, with PREFIX.kerf.json to say how they were
// made.
namespace kerf {

struct Preparation {
  proto::Prepared record;
  bool is_reused = false;
  std::vector<std::string> notes;
};

// A failure leaves no new files, and any old ones whole. `tokenizer_name` is only recorded.
Preparation prepare(std::span<const DataFile> files, const Encoding& encoding,
                    const std::string& tokenizer_name, const std::string& prefix);
// The same, unless the files at `prefix` were made in this way from these inputs as they are now. If another
// process is making them, it waits for that.
Preparation prepare_unless_fresh(std::span<const DataFile> files, const Encoding& encoding,
                                 const std::string& tokenizer_name, const std::string& prefix);

// None if kerf did not make that token file.
std::optional<proto::Prepared> read_prepared(const std::string& prefix);

}  // namespace kerf

#pragma once

#include "data/prepared_record.h"
#include "data/text/encode_documents.h"

// Raw text as a Megatron token file: PREFIX.bin and PREFIX.idx, with PREFIX.kerf.json to say how they were
// made.
namespace kerf {

struct Preparation {
  proto::Prepared record;
  bool is_reused = false;
  std::vector<std::string> notes;
};

// A failure leaves no new files, and any old ones whole. Those of another tool are an InputError.
// `tokenizer_name` is only recorded.
Preparation prepare(std::span<const DataFile> files, const Encoding& encoding,
                    const std::string& tokenizer_name, const std::string& prefix);
// For a prefix that kerf chose: the same, unless the files at `prefix` were made in this way from these
// inputs as they are now. If another process is making them, it waits for that.
Preparation prepare_unless_fresh(std::span<const DataFile> files, const Encoding& encoding,
                                 const std::string& tokenizer_name, const std::string& prefix);

}  // namespace kerf

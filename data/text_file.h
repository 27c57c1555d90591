#pragma once

#include <memory>

#include "core/file.h"
#include "data/token_source.h"
#include "data/tokenizer/tokenizer.h"

namespace kerf {

// A UTF-8 file as one document: its text without a byte-order mark and with CRLF as LF, then the tokenizer's
// end of document, which it must have. Bytes are read in place; any other tokenizer's ids are kept in memory.
std::unique_ptr<TokenSource> open_text_file(const fs::path& path, const Tokenizer& tokenizer);

}  // namespace kerf

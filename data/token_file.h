#pragma once

#include <memory>

#include "data/data_files.h"
#include "data/token_source.h"

namespace kerf {

// A Megatron, llm.c or nanoGPT file, checked against its header and read in place. Opening takes the same
// time whatever the size. One that stays open holds up to two descriptors.
std::unique_ptr<TokenSource> open_token_file(const DataFile& file, bool stays_open = true);

}  // namespace kerf

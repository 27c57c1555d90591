#pragma once

#include <memory>

#include "data/data_file.h"
#include "data/token_source.h"

namespace kerf {

// A Megatron, llm.c, NumPy or bare file, checked against its header and read in place. Opening takes the
// same time whatever the size. One that stays open holds up to two descriptors.
std::unique_ptr<TokenSource> open_token_file(const DataFile& file, bool stays_open = true);

// A Megatron pair, read as if each of its documents began with those ids.
std::unique_ptr<TokenSource> open_with_starts(const DataFile& file, std::vector<int32_t> start,
                                              bool stays_open);

}  // namespace kerf

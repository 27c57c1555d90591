#pragma once

#include "data/megatron_index.h"

namespace kerf {

struct NpyHeader {
  IdType type;
  int64_t bytes = 0;  // before the first id
};

bool has_npy_header(const SteadyFile& file);
// Throws an InputError unless the file is a whole array of little-endian integers, row after row.
NpyHeader read_npy_header(const SteadyFile& file);

}  // namespace kerf

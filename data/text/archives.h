#pragma once

#include <memory>
#include <string_view>

#include "data/text/blocks.h"

namespace kerf {

// Whether a file that starts so is gzip or zstd.
bool is_archive(std::string_view head);
// What such a file holds, all its members or frames end to end.
std::unique_ptr<Blocks> unpack_archive(std::unique_ptr<PeekedBlocks> file);

}  // namespace kerf

#pragma once

#include <optional>
#include <vector>

#include "core/file.h"
#include "data/text/blocks.h"
#include "proto/config.pb.h"

namespace kerf {

// Parquet or Arrow, if a file starts as those do.
std::optional<proto::DataFormat> arrow_format_of(std::string_view head);

// Those columns of such a file's rows, as JSON Lines. This loads the plug-in. `bytes_read` is kept up to
// date, and must outlive the result.
std::unique_ptr<Blocks> arrow_rows_as_lines(const fs::path& path, const std::vector<std::string>& columns,
                                            int64_t& bytes_read);

}  // namespace kerf

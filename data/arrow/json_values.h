#pragma once

#include <cstdint>
#include <string>

namespace arrow {
class RecordBatch;
}

namespace kerf {

// As a JSON object on one line, with null for each value if `names_only`. Strings are not checked.
void append_row_as_json(const arrow::RecordBatch& batch, int64_t row, bool names_only, std::string& out);

}  // namespace kerf

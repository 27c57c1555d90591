#pragma once

#include <string>

namespace arrow {
class RecordBatch;
}

namespace kerf {

// As a JSON object on one line. Bytes count as text only if they are the sole column: elsewhere they are
// pictures or sound, and become null.
void append_row_as_json(const arrow::RecordBatch& batch, int64_t row, std::string& out);

}  // namespace kerf

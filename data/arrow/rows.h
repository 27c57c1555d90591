#pragma once

#include <cstdint>
#include <string>
#include <vector>

// All that kerf and its Arrow plug-in know of each other.
namespace kerf {

// A Parquet file, or an Arrow file or stream, as JSON Lines. Faults are std::runtime_errors.
class ArrowRows {
 public:
  virtual ~ArrowRows() = default;
  // Appends the next row's line, or returns false at the end.
  virtual bool append_next(std::string& lines) = 0;
  // Roughly how much of the file that has taken.
  virtual int64_t bytes_read() const = 0;
};

}  // namespace kerf

// Only those columns are read. A file that has none of them gives its own, as nulls. The caller owns the
// result.
extern "C" kerf::ArrowRows* kerf_open_arrow_rows(const char* path, const std::vector<std::string>& columns);

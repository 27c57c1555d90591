#pragma once

#include <string>
#include <string_view>
#include <vector>

// The log and `kerf plan` print lines that start with a label of 8 columns.
namespace kerf {

using Lines = std::vector<std::string>;
using Row = std::vector<std::string>;

inline void append(Lines& lines, const Lines& more) {
  lines.insert(lines.end(), more.begin(), more.end());
}

// Aligned columns, with the label before the first row. `sides` has a < or a > for each column. A row that is
// short of cells lets its last one run on.
Lines tabulate(std::string_view label, std::string_view sides, const std::vector<Row>& rows);

}  // namespace kerf

#include "coordinator/display/table.h"

#include <fmt/core.h>

#include <algorithm>

namespace kerf {

Lines tabulate(std::string_view label, std::string_view sides, const std::vector<Row>& rows) {
  const auto aligned_cells = [&](const Row& row) { return row.size() - (row.size() < sides.size() ? 1 : 0); };
  std::vector<size_t> widths(sides.size(), 1);
  for (const Row& row : rows) {
    for (size_t i = 0; i < aligned_cells(row); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  Lines lines;
  for (const Row& row : rows) {
    std::string line = fmt::format("{:<6}", lines.empty() ? label : "");
    for (size_t i = 0; i < row.size(); ++i) {
      line += sides[i] == '>' && i < aligned_cells(row) ? fmt::format("  {:>{}}", row[i], widths[i])
                                                        : fmt::format("  {:<{}}", row[i], widths[i]);
    }
    lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
  }
  return lines;
}

}  // namespace kerf

#pragma once

#include <vector>

#include "model/parameter.h"

namespace kerf {

// Whole rows of one of a rank's parameters, and the slice of a logical tensor that they hold.
struct Holding {
  size_t parameter = 0;
  Range rows;
  Piece piece;

  // The part that holds these rows of the tensor, which may be none.
  Holding within(Range tensor_rows) const {
    const Range common = intersect(tensor_rows, piece.slice.rows);
    return {parameter,
            common.shifted(rows.begin - piece.slice.rows.begin),
            {piece.tensor, {common, piece.slice.cols}}};
  }
};

// Every piece of the parameters, whole.
inline std::vector<Holding> holdings_of(const std::vector<Parameter>& parameters) {
  std::vector<Holding> holdings;
  for (size_t index = 0; index < parameters.size(); ++index) {
    Range rows;
    for (const Piece& piece : parameters[index].pieces) {
      rows = {rows.end, rows.end + piece.slice.rows.size()};
      holdings.push_back({index, rows, piece});
    }
  }
  return holdings;
}

}  // namespace kerf

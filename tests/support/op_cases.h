#pragma once

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "model/graph/program.h"

namespace kerf::test {

// One table drives every check of the kernels: against the reference, against finite differences, and on each
// back end and instruction set.
struct OpCase {
  std::string name;
  std::function<Program(DType compute)> build;
  int64_t seq_len = 1;
  int64_t vocab = 1;     // ids and targets are below this
  int64_t document = 0;  // if set, a query sees only its own document, of up to this many tokens
  double input_scale = 1;
  bool fills_batch = true;  // otherwise the micro-batch is a sequence short
  int32_t first_position = 0;
  int64_t leaves = 0;  // of each of a model's sequences, if its sums are exact

  friend std::ostream& operator<<(std::ostream& out, const OpCase& op_case) { return out << op_case.name; }
};

std::vector<OpCase> op_cases();
// A small model with these switches, in protobuf's text form. The reference runs only those that recompute
// nothing.
OpCase model_case(OpCase base, const std::string& switches, Range units = {0, 4},
                  const BackwardOptions& backward = {},
                  const std::function<bool(const Parameter&)>& is_frozen = {});
OpCase op_case_named(const std::string& name);

}  // namespace kerf::test

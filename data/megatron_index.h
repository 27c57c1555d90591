#pragma once

#include <vector>

#include "core/range.h"
#include "data/steady_file.h"

namespace kerf {

// How a token file stores each id.
struct IdType {
  int64_t bytes = 0;
  bool is_signed = false;
};

// X.idx. Only its header and its last entry are read on opening, whatever its size.
class MegatronIndex {
 public:
  // Checks the index against itself, and against the size of the file of ids.
  MegatronIndex(const fs::path& path, const SteadyFile& ids, bool stays_open);

  IdType type() const { return type_; }
  int64_t documents() const { return std::max<int64_t>(0, document_marks_ - 1); }
  int64_t start_of_document(int64_t document) const;  // in tokens
  void find_starts(Range tokens, std::vector<int64_t>& starts) const;

 private:
  int64_t offset_of_sequence(int64_t sequence) const;  // in bytes

  SteadyFile file_;
  IdType type_;
  int64_t id_bytes_;  // of them all
  int64_t sequences_ = 0;
  int64_t document_marks_ = 0;
};

}  // namespace kerf

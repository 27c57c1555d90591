#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "core/file.h"

namespace kerf {

// Streams documents into a Megatron pair. Neither the ids nor the index stay in memory.
class MegatronWriter {
 public:
  // A longer document becomes several sequences.
  MegatronWriter(const fs::path& bin, const fs::path& idx, int32_t vocab,
                 int32_t longest_sequence = std::numeric_limits<int32_t>::max());

  // As an IdSink takes them.
  void write(std::span<const int32_t> ids, std::span<const size_t> document_ends);
  // After the end of a document: completes the index, and puts both files on disk.
  void finish();

 private:
  void write_offsets() const;
  void write_document_starts() const;

  File bin_;
  File idx_;
  bool is_narrow_;
  int32_t longest_sequence_;
  int64_t tokens_ = 0;
  int64_t document_start_ = 0;  // in tokens
  int64_t sequences_ = 0;
  std::vector<int64_t> continuations_;  // the sequences that start no document
  std::vector<uint16_t> narrow_ids_;
};

}  // namespace kerf

#pragma once

#include <deque>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/dtype.h"
#include "core/file.h"
#include "core/slice.h"

namespace kerf {

class SafetensorsReader {
 public:
  struct Entry {
    std::string dtype;  // as the file spells it
    std::vector<int64_t> shape;
    Range bytes;  // in the file
  };

  explicit SafetensorsReader(const fs::path& path);

  const fs::path& path() const { return file_.path(); }
  const std::map<std::string, Entry>& entries() const { return entries_; }

  // Throws an InputError unless the tensor has this shape, and is float32, float16 or bf16.
  void check(const std::string& name, const std::vector<int64_t>& shape) const;
  // A slice of a tensor that has passed `check`.
  void read(const std::string& name, const Slice& slice, std::span<float> out) const;

 private:
  DType dtype_of(const std::string& name) const;

  File file_;
  std::map<std::string, Entry> entries_;
};

// Streams tensors to a file, which appears only on commit.
class SafetensorsWriter {
 public:
  struct Entry {
    std::string name;
    std::vector<int64_t> shape;
    bool stays_float32 = false;
  };

  // `dtype` is float32 or bfloat16.
  SafetensorsWriter(const fs::path& path, const std::vector<Entry>& entries, DType dtype);

  // The entries' values in order, in parts of any size.
  void append(std::span<const float> values);
  void commit();

 private:
  AtomicFile file_;
  std::deque<std::pair<DType, int64_t>> missing_;  // values, by entry
};

}  // namespace kerf

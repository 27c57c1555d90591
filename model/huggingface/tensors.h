#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/huggingface/families.h"
#include "model/parameter.h"

// Where the logical tensors lie in a family's safetensors files.
namespace kerf::huggingface {

// One tensor of a file. Its rows are `groups` rounds, each with an equal share of every part's rows.
struct FileTensor {
  std::string name;
  std::vector<LogicalTensor> parts;  // one with no name is zeros
  int64_t groups = 1;
  bool transposed = false;  // after the parts are joined
  float shift = 0;          // the file has each value less this
  // For a vector that is stored by heads: the elements that this tensor has, or the length of its rows.
  std::optional<Range> share;
  int64_t row_length = 0;
  // If not 0, the file has that many like it as one, each an expert's, and this is one of them.
  int64_t stacked = 0;
  int64_t expert = 0;
  bool stays_float32 = false;

  // Rows of a part that lie together, and the row at which they begin among all parts' rows.
  struct Run {
    Range rows;
    int64_t place;
  };
  std::vector<Run> runs(size_t part, Range rows) const;
  // All parts' rows, and their columns.
  Slice joined() const;
  std::vector<int64_t> shape() const;
};

// Experts are stacked only if that is asked for, or is the family's only way. Those of a stack follow each
// other.
std::vector<FileTensor> file_tensors(const Family& family, const ModelSpec& model,
                                     bool stacks_experts = false);

// What published folders call a tensor, likeliest first.
std::vector<std::string> spellings(const Family& family, const std::string& name);
// What they call the head's weight, which some store even if it is tied.
std::vector<std::string> head_spellings(const Family& family);

// What a multimodal model's tensor would be called in its text model alone. None if it is for images.
std::optional<std::string> name_in_text_model(const std::string& name);

// Whether a stored tensor is one that transformers works out again on loading.
bool is_derived_buffer(std::string_view name);

// Or one that only a quantized model has.
bool is_of_quantized_model(std::string_view name);

// `in` has `rows` rows, and `out` gets that many columns.
void transpose(std::span<const float> in, int64_t rows, std::span<float> out);

}  // namespace kerf::huggingface

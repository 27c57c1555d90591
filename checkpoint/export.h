#pragma once

#include <string_view>
#include <vector>

#include "checkpoint/stored_model.h"
#include "checkpoint/tokenizer_files.h"
#include "core/dtype.h"
#include "model/huggingface/tensors.h"

namespace kerf {

struct ExportOptions {
  DType dtype = DType::float32;
  int64_t shard_bytes = 5'000'000'000;  // only a tensor that is larger makes a larger file
  TokenizerFiles tokenizer_files;
  proto::TokenizerInfo special_ids;
  std::string tokenizer_class;  // the one that reads those files rightly, if that is known
};

// Why no family of transformers' holds the model and suits its tokenizer, if none does.
std::optional<std::string> why_not_exportable(const ModelSpec& model, std::string_view tokenizer_class);

// Writes a folder that transformers loads, holding one tensor in memory at a time, and returns its
// model_type. It replaces no file. config.json comes last, so a folder that has one is whole.
std::string_view export_to_huggingface(std::unique_ptr<StoredModel> source, const fs::path& folder,
                                       const ExportOptions& options);

// Writes the adapter of a checkpoint that has one, as PEFT does, with the tokenizer. It replaces no file
// either.
// Returns where the base was.
std::string export_to_peft(StoredModel& source, const fs::path& folder, const ExportOptions& options);

// A tensor's values as a safetensors file has them, but for its shift.
std::vector<float> gather(StoredModel& source, State state, const huggingface::FileTensor& tensor);

}  // namespace kerf

#pragma once

#include <memory>

#include "checkpoint/safetensors.h"
#include "checkpoint/stored_model.h"
#include "model/huggingface/tensors.h"

namespace kerf {

// config.json, with model.safetensors or an index of shards. Every tensor's name and shape is checked on
// opening.
std::unique_ptr<StoredModel> open_huggingface_folder(const fs::path& folder);

// A config.json alone, from which no weight can be read.
std::unique_ptr<StoredModel> open_huggingface_config(const fs::path& path);

// A slice of one of the logical tensors that make up a tensor of the file.
void read_part(const SafetensorsReader& file, const huggingface::FileTensor& tensor, size_t part,
               const Slice& slice, std::span<float> out);

}  // namespace kerf

#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "core/file.h"
#include "model/spec.h"
#include "model/state/states.h"
#include "proto/manifest.pb.h"

namespace kerf {

// A model on disk, from which any slice can be read without reading the rest.
class StoredModel {
 public:
  virtual ~StoredModel() = default;

  // The checkpoint or Hugging Face folder itself.
  virtual const fs::path& folder() const = 0;
  virtual const ModelSpec& model() const = 0;
  virtual const proto::TokenizerInfo& tokenizer() const = 0;
  // Null unless it is a checkpoint, as that was saved.
  virtual const proto::Manifest* manifest() const { return nullptr; }
  // Whether it is the text model inside a folder that holds more.
  virtual bool is_multimodal() const { return false; }

  // Fills `out` with the slice, row by row. Only checkpoints have moments.
  virtual void read(State state, const Piece& piece, std::span<float> out) = 0;
};

// The slice's rows, in parts of a few megabytes: for reading it through little memory.
std::vector<Range> row_blocks_of(const Slice& slice);

// `name` is a run folder (for its newest checkpoint), one checkpoint, a Hugging Face folder or a hub name. A
// checkpoint stays pinned while it is open.
std::unique_ptr<StoredModel> open_model(const fs::path& name);

// The same, but a Hugging Face model needs no weights, and its config may be named by itself.
std::unique_ptr<StoredModel> open_model_to_plan(const fs::path& name);
// For the folder() of one that another rank has open.
std::unique_ptr<StoredModel> reopen_model(const fs::path& folder);

}  // namespace kerf

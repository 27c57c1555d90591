#pragma once

#include <memory>

#include "checkpoint/stored_model.h"

// Stored models with a change, which is worked out slice by slice as they are read. They have no moments.
namespace kerf {

// Fewer KV heads, each the mean of consecutive ones of the source's. Throws an InputError if its heads do not
// pool into that many.
std::unique_ptr<StoredModel> pool_kv_heads(std::unique_ptr<StoredModel> source, int kv_heads);

// At least as many ids. A new row of the embedding or the head is the mean of the old ones, so that a new
// token starts out neither likely nor strange.
std::unique_ptr<StoredModel> grow_vocabulary(std::unique_ptr<StoredModel> source, int vocab);

// The same function, with any adapter added into the weights.
std::unique_ptr<StoredModel> merge_adapter(std::unique_ptr<StoredModel> source);

// The same function, with zeros for a bias on attention's output that it lacks.
std::unique_ptr<StoredModel> add_attention_out_bias(std::unique_ptr<StoredModel> source);

}  // namespace kerf

#pragma once

namespace kerf {

// What an export gives as its transformers_version. With an earlier one, or none, transformers suspects any
// large tokenizer of Mistral's faulty pattern, and offers to replace it.
inline constexpr const char* kTransformersVersion = "5.0.0";

}  // namespace kerf

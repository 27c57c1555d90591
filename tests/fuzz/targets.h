#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "core/file.h"

// Each target gives some bytes to a parser as a file in `folder`, and uses the result as kerf would.
namespace kerf::fuzz {

// The file, then an override on each line that starts with "#set ".
void try_config(std::string_view input, const fs::path& folder);
void try_safetensors(std::string_view input, const fs::path& folder);
// Its checksum is put right first. The stored runs among the fixtures lend it their shards.
void try_manifest(std::string_view input, const fs::path& folder);
// A config.json.
void try_huggingface(std::string_view input, const fs::path& folder);
// An adapter_config.json.
void try_peft(std::string_view input, const fs::path& folder);
// A tokenizer.json; perhaps the byte 1 and a tokenizer_config.json; perhaps a zero byte and a text to encode.
void try_tokenizer(std::string_view input, const fs::path& folder);
// L and an llm.c file; N or W and bare ids of 16 or 32 bits; Y and a NumPy file; or M, a byte for the size of
// the .bin, and a Megatron index.
void try_tokens(std::string_view input, const fs::path& folder);
// A digit, then the file: 0 is text, 1 JSON Lines, 2 either; 3 to 5 are the same, with bad lines skipped.
// Or J for a JSON array, C for CSV, T for TSV and U for unquoted TSV.
void try_text(std::string_view input, const fs::path& folder);
// A file of examples, as lines or an array. Conversations are only recognised.
void try_examples(std::string_view input, const fs::path& folder);

struct Target {
  std::string_view name;
  void (*attempt)(std::string_view input, const fs::path& folder);

  // The InputError's message, if there is one. Any other exception is a finding, and so is a message that is
  // not short, plain text.
  std::optional<std::string> refusal(std::string_view input, const fs::path& folder) const;
};

inline constexpr std::array kTargets{Target{"config", try_config},
                                     Target{"safetensors", try_safetensors},
                                     Target{"manifest", try_manifest},
                                     Target{"huggingface", try_huggingface},
                                     Target{"tokenizer", try_tokenizer},
                                     Target{"tokens", try_tokens},
                                     Target{"text", try_text},
                                     Target{"examples", try_examples},
                                     Target{"peft", try_peft}};

// Returns the path.
fs::path put(const fs::path& path, std::string_view bytes);

// A manifest with the checksum that its text now calls for.
std::string resealed(std::string manifest);

}  // namespace kerf::fuzz

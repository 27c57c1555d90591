#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "data/tokenizer/added_tokens.h"
#include "data/tokenizer/merges.h"
#include "data/tokenizer/text_splitter.h"
#include "data/tokenizer/tokenizer.h"

namespace kerf {

// GPT-2's kind of tokenizer: find the added tokens, cut the rest into words, and merge each word's bytes.
class ByteLevelBpe final : public Tokenizer {
 public:
  struct Parts {
    // Those that are sought in the raw text, and those that are then sought in the normalized rest.
    AddedTokens raw_tokens;
    AddedTokens normalized_tokens;
    bool adds_prefix_space = false;
    std::string split_pattern;
    // A byte with no token is left out, as the reference library leaves it out.
    std::array<std::optional<int32_t>, 256> byte_ids;
    Merges merges;
    std::vector<std::string> token_bytes;  // by id
    std::optional<int32_t> end_of_document;
    std::string fingerprint;
  };

  explicit ByteLevelBpe(Parts parts) : parts_(std::move(parts)), splitter_(parts_.split_pattern) {}

  std::vector<int32_t> encode(std::string_view text) const override;
  std::string decode(int32_t id) const override;
  int32_t vocab() const override { return static_cast<int32_t>(parts_.token_bytes.size()); }
  std::optional<int32_t> end_of_document() const override { return parts_.end_of_document; }
  std::unique_ptr<Encoder> encoder() const override;
  size_t last_cut(std::string_view /*text*/) const override { return 0; }
  std::optional<int32_t> find(std::string_view token) const override;
  std::string fingerprint() const override { return parts_.fingerprint; }

 private:
  void encode_words(std::string_view text, std::vector<int32_t>& ids) const;

  Parts parts_;
  TextSplitter splitter_;
};

// Vocabularies of this kind write each byte as a printable character: a space is Ġ.
std::string spell_byte(uint8_t byte);
// The bytes that a token spells. One with any other character in it stands for itself.
std::string bytes_of_token(const std::string& token);

}  // namespace kerf

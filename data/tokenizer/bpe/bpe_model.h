#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizer/bpe/merges.h"
#include "data/tokenizer/bpe/vocabulary.h"
#include "data/tokenizer/bpe/word_cache.h"
#include "data/tokenizer/steps/seam.h"

namespace kerf {

struct BpeOptions {
  bool is_byte_level = false;      // words come as raw bytes, which the vocabulary spells as characters
  bool falls_back = false;         // a character with no token becomes tokens such as <0xE2>
  bool prefers_whole = false;      // a word that is a token is not merged
  std::optional<int32_t> unknown;  // without it, a character with no token is left out
  bool fuses_unknown = false;
};

// Turns a word into ids.
class BpeModel {
 public:
  BpeModel(Vocabulary vocabulary, const BpeOptions& options);

  // In order of rank. The first two tokens are not empty, and the third is the two joined.
  void add_merge(int32_t left, int32_t right, int32_t joined);

  const Vocabulary& vocabulary() const { return vocabulary_; }
  void encode(std::string_view word, WordCache& cache, std::vector<int32_t>& ids) const;
  // Whether the two sides of a word, taken apart, give the ids of the whole.
  bool allows_cut(const Seam& seam) const;
  // Its tokens and rules. Fingerprints are made of this, so it must never change.
  std::string describe() const;

 private:
  static constexpr int32_t kNoToken = -1;
  static constexpr char32_t kTabled = 0x10000;

  char32_t read_symbol(std::string_view word, size_t& at) const;
  int32_t id_of(char32_t symbol) const;
  char32_t edge_of(char32_t symbol, char32_t of_byte_token) const;
  bool may_join(char32_t before, char32_t after) const;
  bool append_byte_tokens(char32_t symbol, std::vector<int32_t>& ids) const;
  void merge(std::string_view word, std::vector<int32_t>& ids) const;

  Vocabulary vocabulary_;
  BpeOptions options_;
  std::vector<int32_t> character_ids_;
  std::array<int32_t, 256> byte_token_ids_{};
  bool has_all_byte_tokens_ = true;
  Merges merges_;
  std::string merges_described_;
  Joints joints_;
};

}  // namespace kerf

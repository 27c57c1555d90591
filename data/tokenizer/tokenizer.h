#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "core/file.h"
#include "proto/manifest.pb.h"

namespace kerf {

// One thread's means of encoding. It may remember words that it has met.
class Encoder {
 public:
  virtual ~Encoder() = default;

  // Appends the ids of valid UTF-8, with no special tokens added. The text is a document, or a piece of one
  // that was cut where last_cut allowed; `continues` says that another piece came before it.
  virtual void encode(std::string_view text, bool continues, std::vector<int32_t>& ids) = 0;
};

// Between text and ids. Any number of threads may share one.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  // It must not outlive the tokenizer.
  virtual std::unique_ptr<Encoder> encoder() const = 0;
  // A place near the end of this stretch of a document such that, whatever text lies around the stretch,
  // encoding the two sides apart gives the ids of the whole. 0 if it finds none. The stretch may end inside a
  // character.
  virtual size_t last_cut(std::string_view text) const = 0;
  // A token's bytes, which may be part of a character. Empty for an id that has no token.
  virtual std::string decode(int32_t id) const = 0;
  // The same for a text's first token, less any space that encoding puts before a text.
  virtual std::string decode_first(int32_t id) const { return decode(id); }
  // The largest id, plus one.
  virtual int32_t vocab() const = 0;
  // The same without any added tokens at its end, for which a published model may have no rows.
  virtual int32_t least_vocab() const { return vocab(); }
  // The token that its files spell so, such as <|endoftext|>.
  virtual std::optional<int32_t> find(std::string_view token) const = 0;
  // None if the tokenizer's files name no such token.
  virtual std::optional<int32_t> end_of_document() const = 0;
  // What transformers' tokenizer(text) puts before a text's own ids.
  virtual std::vector<int32_t> start_of_document() const { return {}; }
  // Equal for tokenizers with the same tokens and rules, however their files are written. Prepared data and
  // checkpoints store it.
  virtual std::string fingerprint() const = 0;

  // Of one whole document. Invalid UTF-8 is an InputError.
  virtual std::vector<int32_t> encode(std::string_view text) const;
};

class ByteTokenizer final : public Tokenizer {
 public:
  static constexpr std::string_view kName = "bytes";
  static constexpr int32_t kEndOfDocument = 256;

  std::unique_ptr<Encoder> encoder() const override;
  size_t last_cut(std::string_view text) const override { return text.size(); }
  std::string decode(int32_t id) const override;
  int32_t vocab() const override { return kEndOfDocument + 1; }
  std::optional<int32_t> find(std::string_view token) const override;
  std::optional<int32_t> end_of_document() const override { return kEndOfDocument; }
  std::string fingerprint() const override { return std::string(kName); }
  std::vector<int32_t> encode(std::string_view text) const override;
};

// The id that a user names by its number, or else by the token's text; if neither, an InputError. `key` is
// what they set, such as --eod.
int32_t id_of_token(const Tokenizer& tokenizer, const std::string& token, std::string_view key);
std::optional<int32_t> id_in_digits(const std::string& token);

// The ids that data.bos or --bos names; none for `auto`. Without a tokenizer, only a number names one.
std::optional<std::vector<int32_t>> named_start(const Tokenizer* tokenizer, const std::string& bos,
                                                std::string_view key);

// What a model's documents start and end with: as in its training, or else as its tokenizer has it.
std::vector<int32_t> start_of_document_of(const Tokenizer& tokenizer, const proto::TokenizerInfo& info);
std::optional<int32_t> end_of_document_of(const Tokenizer& tokenizer, const proto::TokenizerInfo& info);
// All at which a model's text ends, that one first. `folder` may have a generation_config.json.
std::vector<int32_t> stop_ids_of(const fs::path& folder, const proto::TokenizerInfo& info,
                                 const Tokenizer* tokenizer);

// A tokenizer that may well be sound, but needs something that kerf lacks.
class UnsupportedTokenizer : public InputError {
 public:
  using InputError::InputError;
};

// The tokenizer of a stored model, given its folder() and tokenizer(); `path` may also be a tokenizer.json
// or a SentencePiece .model, which then stands alone. If there is none that kerf can apply, an InputError
// says why.
std::unique_ptr<Tokenizer> open_tokenizer(const fs::path& path, const proto::TokenizerInfo& info);

}  // namespace kerf

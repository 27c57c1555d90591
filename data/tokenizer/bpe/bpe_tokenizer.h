#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/tokenizer/bpe/bpe_model.h"
#include "data/tokenizer/steps/step.h"
#include "data/tokenizer/steps/token_decoder.h"
#include "data/tokenizer/tokenizer.h"

namespace kerf {

// What a tokenizer.json describes: steps that make words of a text, and a model that makes ids of a word.
class BpeTokenizer final : public Tokenizer {
 public:
  struct Parts {
    BpeModel model;
    TextSteps steps;
    std::vector<DecoderStep> decoder;
    // The added tokens that the model lacks.
    std::map<std::string, int32_t, std::less<>> added_ids;
    std::map<int32_t, std::string> added_texts;  // as they are sought
    bool decodes_added = true;                   // if not, they stand for themselves
    std::vector<int32_t> start_of_document;
  };

  explicit BpeTokenizer(Parts parts);

  void set_end_of_document(std::optional<int32_t> id) { end_of_document_ = id; }

  std::unique_ptr<Encoder> encoder() const override;
  size_t last_cut(std::string_view text) const override;
  std::string decode(int32_t id) const override { return decode_at(id, false); }
  std::string decode_first(int32_t id) const override { return decode_at(id, true); }
  int32_t vocab() const override;
  int32_t least_vocab() const override { return parts_.model.vocabulary().end_of_ids(); }
  std::optional<int32_t> find(std::string_view token) const override;
  std::optional<int32_t> end_of_document() const override { return end_of_document_; }
  std::vector<int32_t> start_of_document() const override { return parts_.start_of_document; }
  std::string fingerprint() const override { return fingerprint_; }

 private:
  std::string decode_at(int32_t id, bool is_first) const;
  bool is_bytes() const;

  Parts parts_;
  std::optional<int32_t> end_of_document_;
  std::string fingerprint_;
};

}  // namespace kerf

#include "data/tokenizer/bpe/bpe_tokenizer.h"

#include <algorithm>

#include "core/checksum.h"

namespace kerf {
namespace {

class BpeEncoder final : public Encoder, private TextSink {
 public:
  explicit BpeEncoder(const BpeTokenizer::Parts& parts) : model_(parts.model), chain_(parts.steps, *this) {}

  void encode(std::string_view text, bool continues, std::vector<int32_t>& ids) override {
    ids_ = &ids;
    chain_.run(text, continues ? TextStart::cut : TextStart::document);
  }

 private:
  void take(std::string_view word, TextStart /*start*/) override { model_.encode(word, cache_, *ids_); }
  void take_id(int32_t id) override { ids_->push_back(id); }

  const BpeModel& model_;
  StepChain chain_;
  WordCache cache_;
  std::vector<int32_t>* ids_ = nullptr;
};

}  // namespace

BpeTokenizer::BpeTokenizer(Parts parts) : parts_(std::move(parts)) {
  std::string rules;
  for (const auto& step : parts_.steps) rules += step->describe() + "\n";
  fingerprint_ = is_bytes() ? std::string(ByteTokenizer::kName)
                            : to_hexadecimal(checksum_of(rules + parts_.model.describe()));
}

// As an export writes that tokenizer.
bool BpeTokenizer::is_bytes() const {
  if (!parts_.steps.empty() || least_vocab() != ByteTokenizer::kEndOfDocument || vocab() != least_vocab() + 1)
    return false;
  for (int32_t id = 0; id < least_vocab(); ++id) {
    if (decode_at(id, false) != ByteTokenizer().decode(id)) return false;
  }
  return true;
}

std::unique_ptr<Encoder> BpeTokenizer::encoder() const {
  return std::make_unique<BpeEncoder>(parts_);
}

size_t BpeTokenizer::last_cut(std::string_view text) const {
  return find_last_seam(
      text, [&](Seam seam) { return steps_allow_cut(parts_.steps, seam) && parts_.model.allows_cut(seam); });
}

int32_t BpeTokenizer::vocab() const {
  const int32_t end_of_added = parts_.added_texts.empty() ? 0 : parts_.added_texts.rbegin()->first + 1;
  return std::max(parts_.model.vocabulary().end_of_ids(), end_of_added);
}

std::optional<int32_t> BpeTokenizer::find(std::string_view token) const {
  const auto added = parts_.added_ids.find(token);
  return added != parts_.added_ids.end() ? added->second : parts_.model.vocabulary().find(token);
}

std::string BpeTokenizer::decode_at(int32_t id, bool is_first) const {
  const std::string* spelling = parts_.model.vocabulary().token(id);
  if (spelling == nullptr) {
    const auto added = parts_.added_texts.find(id);
    if (added == parts_.added_texts.end()) return "";
    if (!parts_.decodes_added) return added->second;
    spelling = &added->second;
  }
  std::string token = *spelling;
  for (const DecoderStep& step : parts_.decoder) step(token, is_first);
  return token;
}

}  // namespace kerf

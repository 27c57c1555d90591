#include "data/tokenizer/sentencepiece_model.h"

#include <fmt/format.h>
#include <sentencepiece_processor.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <iterator>
#include <utility>

#include "core/checksum.h"
#include "core/input_limits.h"
#include "core/unicode.h"
#include "data/tokenizer/bpe/word_cache.h"
#include "data/tokenizer/json/json_document.h"
#include "data/tokenizer/json/sentencepiece_json.h"
#include "data/tokenizer/json/tokenizer_json.h"
#include "data/tokenizer/steps/seam.h"
#include "data/tokenizer/steps/token_decoder.h"

namespace kerf {
namespace {

using PieceProcessor = sentencepiece::SentencePieceProcessor;
using PieceModel = proto::SentencePieceModel;

constexpr const char* kSpaceMark = "\u2581";
constexpr size_t kLongestPieceText = size_t{1}
                                     << 29;  // the library counts bytes in an int, and may triple them

// The library takes quadratic time to make one unknown token of a run of unknown characters. So it is given
// byte pieces to fall back on, whose ids follow the model's own, and kerf makes the one token of their runs.
void lend_byte_pieces(PieceModel& model) {
  const auto is_like_byte = [](const PieceModel::Piece& piece) { return piece.text().starts_with("<0x"); };
  if (model.trainer().byte_fallback() || std::ranges::any_of(model.pieces(), is_like_byte)) return;
  model.mutable_trainer()->set_byte_fallback(true);
  for (int byte = 0; byte < 256; ++byte) {
    PieceModel::Piece& piece = *model.add_pieces();
    piece.set_text(fmt::format("<0x{:02X}>", byte));
    piece.set_type(PieceModel::Piece::BYTE);
  }
}

// Whether the two sides of a place that no piece spans are encoded each by itself. Unigram's are not, quite:
// it sums scores in float32 from the document's start, so what came before can tip a near tie.
bool is_encoded_locally(const PieceModel& model) {
  const auto& rules = model.normalizer();
  const bool has_unused = std::ranges::any_of(model.pieces(), [](const PieceModel::Piece& piece) {
    return piece.type() == PieceModel::Piece::UNUSED;
  });
  return model.trainer().model_type() == PieceModel::Trainer::BPE && model.trainer().byte_fallback() &&
         !model.trainer().treat_whitespace_as_suffix() && rules.precompiled_charsmap().empty() &&
         !rules.remove_extra_whitespaces() && rules.escape_whitespaces() && !has_unused;
}

// The library follows the offsets of its normalizer's table unchecked. The table is a size, a double-array
// trie of that many bytes, and the strings that the trie's leaves point into.
bool stays_in_bounds(const std::string& table) {
  if (table.empty()) return true;
  const auto word = [&](size_t index) {
    uint32_t value = 0;
    std::memcpy(&value, &table[4 * index], sizeof value);
    return value;
  };
  if (table.size() < 8 || word(0) < 4 || word(0) >= table.size() - 4) return false;
  const size_t units = word(0) / 4;
  for (size_t at = 0; at < units; ++at) {
    const uint32_t unit = word(1 + at);
    if (at > 0 && unit >> 31 != 0) continue;  // a leaf
    const size_t children = at ^ (unit >> 10 << ((unit & 0x200) != 0 ? 8 : 0));
    if ((children | 0xff) >= units) return false;
    const bool has_leaf = (unit & 0x100) != 0;
    if (has_leaf && (word(1 + children) & 0x7fffffff) >= table.size() - 4 - word(0)) return false;
  }
  return true;
}

std::string fingerprint_of(const PieceModel& model) {
  const auto& rules = model.normalizer();
  std::string text =
      fmt::format("sentencepiece {} {} {} {} {} {} {}\n", static_cast<int>(model.trainer().model_type()),
                  model.trainer().byte_fallback(), model.trainer().treat_whitespace_as_suffix(),
                  rules.add_dummy_prefix(), rules.remove_extra_whitespaces(), rules.escape_whitespaces(),
                  checksum_of(rules.precompiled_charsmap()));
  for (const PieceModel::Piece& piece : model.pieces()) {
    fmt::format_to(std::back_inserter(text), "{} {} {}:{}\n", static_cast<int>(piece.type()),
                   std::bit_cast<uint32_t>(piece.score() + 0.0F), piece.text().size(), piece.text());
  }
  return to_hexadecimal(checksum_of(text));
}

class SentencePieceTokenizer final : public Tokenizer {
 public:
  SentencePieceTokenizer(const fs::path& path, PieceModel model, const TokenizerSettings& settings,
                         std::optional<int32_t> usual_end) {
    if (!stays_in_bounds(model.normalizer().precompiled_charsmap()))
      throw InputError("cannot use {}: its normalizer's table is damaged", path.string());
    for (const PieceModel::Piece& piece : model.pieces()) {
      // The library would index it by what comes before.
      if (piece.text().find('\0') != std::string::npos)
        throw InputError("cannot use {}: one of its pieces has a zero byte", path.string());
    }
    model.clear_self_test();  // the library would print its failures
    vocab_ = model.pieces_size();
    fingerprint_ = fingerprint_of(model);
    const auto& rules = model.normalizer();
    drops_first_space_ = rules.add_dummy_prefix() || rules.remove_extra_whitespaces();
    is_local_ = is_encoded_locally(model);
    lend_byte_pieces(model);
    load(path, model, whole_);
    if (is_local_) {
      for (const PieceModel::Piece& piece : model.pieces()) add_joints(piece);
      model.mutable_normalizer()->set_add_dummy_prefix(false);
      load(path, model, continuing_);
    }
    if (!usual_end && whole_.eos_id() >= 0) usual_end = whole_.eos_id();
    end_of_document_ = settings.end_of_document(*this, usual_end);
    const int32_t bos = settings.id_of(*this, "bos_token").value_or(whole_.bos_id());
    if (settings.flag("add_bos_token").value_or(false) && bos >= 0) start_of_document_ = {bos};
  }

  std::unique_ptr<Encoder> encoder() const override { return std::make_unique<PieceEncoder>(*this); }

  size_t last_cut(std::string_view text) const override {
    return is_local_ ? find_last_seam(text, [&](Seam seam) { return !may_join(seam.before, seam.after); })
                     : 0;
  }

  std::string decode(int32_t id) const override {
    if (id < 0 || id >= vocab()) return "";
    std::string token = whole_.IdToPiece(id);
    if (!whole_.IsByte(id)) return replace_all(token, kSpaceMark, " ");
    byte_fallback_decoder()(token, false);
    return token;
  }

  std::string decode_first(int32_t id) const override {
    const std::string token = decode(id);
    const bool has_mark = !token.empty() && whole_.IdToPiece(id).starts_with(kSpaceMark);
    return token.substr(has_mark && drops_first_space_ ? 1 : 0);
  }

  int32_t vocab() const override { return vocab_; }

  std::optional<int32_t> find(std::string_view token) const override {
    const int32_t id = whole_.PieceToId(token);
    return id < vocab_ && whole_.IdToPiece(id) == token ? std::optional(id) : std::nullopt;
  }

  std::optional<int32_t> end_of_document() const override { return end_of_document_; }
  std::vector<int32_t> start_of_document() const override { return start_of_document_; }
  std::string fingerprint() const override { return fingerprint_; }

 private:
  // Where it can, it gives the library a word at a time, and remembers the answers.
  class PieceEncoder final : public Encoder {
   public:
    explicit PieceEncoder(const SentencePieceTokenizer& owner) : owner_(owner) {}

    void encode(std::string_view text, bool continues, std::vector<int32_t>& ids) override {
      if (!owner_.is_local_) return owner_.append_pieces(owner_.whole_, text, ids);
      for (size_t at = 0; at < text.size();) {
        const std::string_view word = text.substr(at, owner_.size_of_first_word(text.substr(at)));
        if (at == 0 && !continues) {
          owner_.append_pieces(owner_.whole_, word, ids);
        } else {
          cache_.append(word, ids, [&] { owner_.append_pieces(owner_.continuing_, word, ids); });
        }
        at += word.size();
      }
    }

   private:
    const SentencePieceTokenizer& owner_;
    WordCache cache_;
  };

  static void load(const fs::path& path, const PieceModel& model, PieceProcessor& processor) {
    sentencepiece::util::Status status;
    try {
      status = processor.LoadFromSerializedProto(model.SerializeAsString());
    } catch (const std::exception& fault) {  // its trie throws on some pieces, such as one with a zero byte
      throw InputError("cannot use {}: {}", path.string(), printable(fault.what()));
    }
    if (!status.ok()) throw InputError("cannot use {}: {}", path.string(), printable(status.message()));
  }

  void append_pieces(const PieceProcessor& processor, std::string_view text,
                     std::vector<int32_t>& ids) const {
    if (text.size() > kLongestPieceText)
      throw InputError("this SentencePiece model cannot encode a document of more than {} bytes",
                       kLongestPieceText);
    std::vector<int> fresh;
    const auto status = processor.Encode(text, &fresh);
    if (!status.ok())
      throw InputError("SentencePiece cannot encode the text: {}", printable(status.message()));
    for (size_t i = 0; i < fresh.size(); ++i) {
      if (fresh[i] < vocab_) {
        ids.push_back(fresh[i]);
      } else if (i == 0 || fresh[i - 1] < vocab_) {
        ids.push_back(processor.unk_id());
      }
    }
  }

  static char32_t unmarked(char32_t character) { return character == U'\u2581' ? ' ' : character; }

  void add_joints(const PieceModel::Piece& piece) {
    const std::string& text = piece.text();
    if (find_invalid_utf8(text) != std::string::npos) is_local_ = false;
    if (!is_local_ || piece.type() == PieceModel::Piece::BYTE) return;
    size_t at = 0;
    for (char32_t before = unmarked(read_character(text, at)); at < text.size();) {
      const char32_t after = unmarked(read_character(text, at));
      joints_.add(std::exchange(before, after), after);
    }
  }

  bool may_join(char32_t before, char32_t after) const {
    return joints_.may_join(unmarked(before), unmarked(after));
  }

  size_t size_of_first_word(std::string_view text) const {
    size_t at = 0;
    char32_t before = read_character(text, at);
    for (size_t next = at; at < text.size(); at = next) {
      const char32_t after = read_character(text, next);
      if (!may_join(std::exchange(before, after), after)) break;
    }
    return at;
  }

  PieceProcessor whole_;
  PieceProcessor continuing_;  // adds no space at the start
  int32_t vocab_ = 0;
  bool is_local_ = false;
  bool drops_first_space_ = false;
  Joints joints_;
  std::optional<int32_t> end_of_document_;
  std::vector<int32_t> start_of_document_;
  std::string fingerprint_;
};

}  // namespace

PieceModel parse_sentencepiece_model(const fs::path& path) {
  PieceModel model;
  if (model.ParseFromString(read_tokenizer_file(path)) && !model.pieces().empty()) return model;
  throw UnsupportedTokenizer("{} is not a SentencePiece model; if it is tiktoken's, use its tokenizer.json",
                             path.string());
}

std::unique_ptr<Tokenizer> read_sentencepiece_model(const fs::path& path, std::optional<int32_t> usual_end,
                                                    bool stands_alone) {
  const PieceModel model = parse_sentencepiece_model(path);
  const TokenizerSettings settings(path.parent_path(), stands_alone);
  auto own = std::make_unique<SentencePieceTokenizer>(path, model, settings, usual_end);
  if (is_read_as_by_transformers(model, settings))
    return parse_tokenizer_json(as_tokenizer_json(model, settings).dump(), path, own->end_of_document(),
                                false);
  nlohmann::json file = nlohmann::json::object();
  settings.apply_to(file);
  for (const nlohmann::json& token : file.value("added_tokens", nlohmann::json())) {
    if (own->find(content_of(token))) continue;
    throw UnsupportedTokenizer(
        "the files beside {} add the token `{}`, which kerf can add only to a BPE model with a "
        "tokenizer_config.json; name the .model itself to do without it",
        path.string(), printable(content_of(token), 100));
  }
  return own;
}

}  // namespace kerf

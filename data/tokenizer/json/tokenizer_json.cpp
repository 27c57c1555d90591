#include "data/tokenizer/json/tokenizer_json.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <iterator>
#include <map>
#include <set>

#include "core/input_limits.h"
#include "core/unicode.h"
#include "data/tokenizer/bpe/bpe_tokenizer.h"
#include "data/tokenizer/json/json_document.h"
#include "data/tokenizer/json/json_steps.h"
#include "data/tokenizer/json/settings.h"
#include "data/tokenizer/steps/added_tokens.h"
#include "data/tokenizer/unicode/characters.h"

namespace kerf {
namespace {

constexpr int64_t kMostUnusedIds = 1 << 17;
constexpr size_t kLongestToken = 1 << 14;
constexpr size_t kLongestAddedToken = 1024;
constexpr size_t kMostAddedBytes = 1 << 22;

void check_is_bpe(const JsonComponent& model) {
  if (model.find("type") != nullptr) {
    if (model.type() != "BPE") model.refuse();
  } else if (model.find("merges") == nullptr && model.find("vocab") != nullptr) {  // early files give no type
    const char* flat = model.find("max_input_chars_per_word") != nullptr ? "WordPiece" : "WordLevel";
    throw UnsupportedTokenizer("the model {}", model.find("vocab")->is_array() ? "Unigram" : flat);
  }
  model.allow_keys({"vocab", "merges", "unk_token", "fuse_unk", "dropout", "byte_fallback", "ignore_merges",
                    "continuing_subword_prefix", "end_of_word_suffix"});
  model.allow_value("dropout", 0);
  model.allow_value("continuing_subword_prefix", "");
  model.allow_value("end_of_word_suffix", "");
  model.child("vocab");
  model.children("merges");
}

Vocabulary take_vocabulary(std::vector<std::pair<std::string, int32_t>> entries) {
  Vocabulary vocabulary(entries.size());
  // Of two entries for one token, the later counts.
  for (size_t i = entries.size(); i-- > 0;) {
    auto& [token, id] = entries[i];
    if (vocabulary.find(token)) continue;
    if (token.size() > kLongestToken)
      throw InputError("the token `{}` is longer than {} bytes", printable(token), kLongestToken);
    if (id >= std::ssize(entries) + kMostUnusedIds) {
      throw InputError("`{}` has the id {}, far beyond the {} tokens that there are", printable(token), id,
                       entries.size());
    }
    if (vocabulary.token(id) != nullptr)
      throw InputError("`{}` shares the id {} with another", printable(token), id);
    vocabulary.add(std::move(token), id);
  }
  return vocabulary;
}

// Whether every byte that UTF-8 uses has a token.
bool spells_every_byte(const Vocabulary& vocabulary) {
  for (int byte = 0; byte < 0xf5; ++byte) {
    std::string token;
    append_character(character_of_byte(static_cast<uint8_t>(byte)), token);
    if (byte != 0xc0 && byte != 0xc1 && !vocabulary.find(token)) return false;
  }
  return true;
}

BpeModel take_model(JsonDocument& document, const JsonComponent& model, bool is_byte_level) {
  Vocabulary vocabulary = take_vocabulary(std::move(document.vocab));
  BpeOptions options{.is_byte_level = is_byte_level,
                     .falls_back = model.flag("byte_fallback", false),
                     .prefers_whole = model.flag("ignore_merges", false),
                     .fuses_unknown = model.flag("fuse_unk", false)};
  if (model.find("unk_token") != nullptr && !(is_byte_level && spells_every_byte(vocabulary))) {
    const std::string token = model.text("unk_token", kLongestToken);
    options.unknown = vocabulary.find(token);
    if (!options.unknown) throw InputError("model.unk_token `{}` is not in the vocabulary", printable(token));
  }
  BpeModel bpe(std::move(vocabulary), options);
  for (const std::pair<std::string, std::string>& merge : document.merges) {
    const auto id_of = [&](const std::string& token) {
      const std::optional<int32_t> id = bpe.vocabulary().find(token);
      if (id && !token.empty()) return *id;
      throw InputError("the merge of `{}` and `{}` needs `{}`, which is {}", printable(merge.first),
                       printable(merge.second), printable(token), id ? "empty" : "not in the vocabulary");
    };
    const std::array ids{id_of(merge.first), id_of(merge.second), id_of(merge.first + merge.second)};
    bpe.add_merge(ids[0], ids[1], ids[2]);
  }
  return bpe;
}

class NormalizedText final : public TextSink {
 public:
  explicit NormalizedText(const TextSteps& normalizer) : chain_(normalizer, *this) {}

  std::string of(std::string_view text) {
    text_.clear();
    chain_.run(text, TextStart::document);
    return text_;
  }

 private:
  void take(std::string_view text, TextStart /*start*/) override { text_ = text; }
  void take_id(int32_t /*id*/) override {}

  StepChain chain_;
  std::string text_;
};

// The reference library numbers added tokens itself, so a file that says otherwise has two readings.
int32_t number_added_token(const std::string& content, std::optional<size_t> stated,
                           BpeTokenizer::Parts& parts) {
  const Vocabulary& vocabulary = parts.model.vocabulary();
  std::optional<int32_t> id = vocabulary.find(content);
  if (!id) {
    const auto next = static_cast<int32_t>(vocabulary.count() + parts.added_ids.size());
    id = parts.added_ids.try_emplace(content, next).first->second;
    if (vocabulary.token(*id) != nullptr)
      throw InputError("`{}` shares the id {} with another", printable(content), *id);
  }
  if (stated && *stated != static_cast<size_t>(*id))
    throw InputError("`{}` has the id {}, where {} is due", printable(content), *stated, *id);
  return *id;
}

// Those that are sought in the raw text, and those that are then sought in the normalized rest; each by id.
std::array<std::vector<AddedToken>, 2> read_added_tokens(const JsonComponent& file,
                                                         const TextSteps& normalizer, bool splits_special,
                                                         BpeTokenizer::Parts& parts) {
  if (file.find("added_tokens") == nullptr) return {};
  std::map<int32_t, std::pair<AddedToken, bool>> tokens;
  NormalizedText normalized(normalizer);
  size_t bytes = 0;
  for (const JsonComponent& entry : file.children("added_tokens")) {
    entry.allow_keys({"id", "content", "special", "normalized", "lstrip", "rstrip", "single_word"});
    const std::string content = entry.text("content", kLongestAddedToken);
    if (content.empty()) continue;
    const int32_t id = number_added_token(
        content, entry.find("id") != nullptr ? std::optional(entry.number("id")) : std::nullopt, parts);
    const bool is_normalized = entry.flag("normalized");
    const std::string sought = is_normalized ? normalized.of(content) : content;
    if (sought.empty() || sought.size() > kLongestAddedToken)
      throw InputError("the added token `{}` is normalized to {} bytes", printable(content), sought.size());
    bytes += std::max(content.size(), sought.size());
    if (bytes > kMostAddedBytes)
      throw InputError("its added tokens have more than {} bytes", kMostAddedBytes);
    if (parts.added_ids.contains(content)) parts.added_texts[id] = sought;
    if (splits_special && entry.flag("special", false)) continue;
    tokens[id] = {{sought, id, entry.flag("lstrip"), entry.flag("rstrip"), entry.flag("single_word", false)},
                  is_normalized};
  }
  std::array<std::vector<AddedToken>, 2> groups;
  std::set<std::string_view> normal_forms;
  for (const auto& [id, entry] : tokens) {
    const auto& [token, is_normalized] = entry;
    if (is_normalized && !normal_forms.insert(token.content).second)
      throw InputError("two added tokens are normalized to `{}`", printable(token.content));
    groups[is_normalized ? 1 : 0].push_back(token);
  }
  return groups;
}

BpeTokenizer::Parts take_parts(JsonDocument& document, const TokenizerSettings& settings) {
  settings.apply_to(*document.tree);
  const JsonComponent file(*document.tree, "");
  if (file.find("model") == nullptr) throw InputError("it has no model, so it is no tokenizer.json");
  check_is_bpe(file.child("model"));
  // As in transformers, truncation and padding are a call's to ask for.
  file.allow_keys({"version", "added_tokens", "normalizer", "pre_tokenizer", "model", "post_processor",
                   "decoder", "truncation", "padding"});
  file.allow_value("version", "1.0");
  JsonSteps steps = read_steps(file);
  BpeTokenizer::Parts parts{.model = take_model(document, file.child("model"), steps.ends_in_bytes),
                            .decoder = std::move(steps.decoder),
                            .decodes_added = !steps.decodes_bytes,
                            .start_of_document = std::move(steps.start_of_document)};
  const bool splits_special =
      !settings.stands_alone() && settings.flag("split_special_tokens").value_or(false);
  auto [raw, normalized] = read_added_tokens(file, steps.normalizer, splits_special, parts);
  if (!raw.empty()) parts.steps.push_back(added_tokens_step(std::move(raw)));
  std::ranges::move(steps.normalizer, std::back_inserter(parts.steps));
  if (!normalized.empty()) parts.steps.push_back(added_tokens_step(std::move(normalized)));
  std::ranges::move(steps.pre_tokenizer, std::back_inserter(parts.steps));
  return parts;
}

}  // namespace

std::unique_ptr<Tokenizer> read_tokenizer_json(const fs::path& path, std::optional<int32_t> usual_end,
                                               bool stands_alone) {
  return parse_tokenizer_json(read_tokenizer_file(path), path, usual_end, stands_alone);
}

std::unique_ptr<Tokenizer> parse_tokenizer_json(const std::string& text, const fs::path& path,
                                                std::optional<int32_t> usual_end, bool stands_alone) {
  JsonDocument document(path, text);
  const TokenizerSettings settings(path.parent_path(), stands_alone);
  std::unique_ptr<BpeTokenizer> tokenizer;
  try {
    tokenizer = std::make_unique<BpeTokenizer>(take_parts(document, settings));
    for (const int32_t id : tokenizer->start_of_document()) {
      if (id >= tokenizer->vocab())
        throw InputError("its post_processor adds the id {}, which no token has", id);
    }
  } catch (const UnsupportedTokenizer& lack) {
    throw UnsupportedTokenizer("{} needs {}, which kerf lacks", path.string(), lack.what());
  } catch (const InputError& fault) {
    throw InputError("cannot use {}: {}", path.string(), fault.what());
  }
  tokenizer->set_end_of_document(settings.end_of_document(*tokenizer, usual_end));
  return tokenizer;
}

}  // namespace kerf

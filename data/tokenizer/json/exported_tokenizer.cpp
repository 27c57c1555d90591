#include "data/tokenizer/json/exported_tokenizer.h"

#include <algorithm>
#include <set>

#include "core/file_names.h"
#include "core/transformers_version.h"
#include "data/tokenizer/json/byte_level_json.h"
#include "data/tokenizer/json/json_document.h"
#include "data/tokenizer/json/sentencepiece_json.h"
#include "data/tokenizer/sentencepiece_model.h"
#include "data/tokenizer/steps/known_patterns.h"

namespace kerf {
namespace {

using nlohmann::json;

// Whether that class, which builds its own steps, would build these.
bool has_qwen2_steps(const json& file) {
  const auto at = [&](const char* path) { return file.value(json::json_pointer(path), json()); };
  const auto is_plain = [](const json& token) {
    return !token.value("lstrip", false) && !token.value("rstrip", false) &&
           !token.value("single_word", false);
  };
  const json steps = at("/pre_tokenizer/pretokenizers");
  return at("/normalizer/type") == "NFC" && steps.size() == 2 &&
         at("/pre_tokenizer/pretokenizers/0/pattern/Regex") == kQwenPattern &&
         at("/pre_tokenizer/pretokenizers/0/behavior") == "Isolated" &&
         at("/pre_tokenizer/pretokenizers/1/type") == "ByteLevel" &&
         at("/pre_tokenizer/pretokenizers/1/add_prefix_space") == false &&
         at("/pre_tokenizer/pretokenizers/1/use_regex") == false && at("/model/ignore_merges") != true &&
         at("/model/byte_fallback") != true && at("/model/unk_token").is_null() &&
         std::ranges::all_of(file.at("added_tokens"), is_plain);
}

std::string as_file(const json& contents) {
  return contents.dump(2) + "\n";
}

json one_or_list(const google::protobuf::RepeatedField<int32_t>& ids) {
  if (ids.size() <= 1) return ids.empty() ? json() : json(ids[0]);
  return std::vector(ids.begin(), ids.end());
}

// tokenizer.json and tokenizer_config.json, with all that kerf went by written into both.
class TokenizerRewrite {
 public:
  TokenizerRewrite(const fs::path& path, const Tokenizer& tokenizer, const TokenizerSettings& settings)
      : tokenizer_(tokenizer), settings_(settings), config_(settings.config()) {
    const bool is_folder = fs::is_directory(path);
    const fs::path json_path = is_folder ? path / "tokenizer.json" : path;
    splits_special_ = !settings.stands_alone() && settings.flag("split_special_tokens").value_or(false);
    if (dynamic_cast<const ByteTokenizer*>(&tokenizer) != nullptr) {
      file_ = byte_level_tokenizer_json({}, std::array{std::string(kEndOfText)});
      splits_special_ = true;
      return;
    }
    if (fs::exists(json_path) && !has_extension(json_path, ".model")) {
      stored_ = file_ = json::parse(read_tokenizer_file(json_path));
    } else {
      const auto model = parse_sentencepiece_model(is_folder ? path / "tokenizer.model" : path);
      file_ = as_tokenizer_json(model, settings);
      splits_special_ = splits_special_ || !is_read_as_by_transformers(model, settings);
    }
    settings.apply_to(file_);
    if (file_["added_tokens"].is_null()) file_["added_tokens"] = json::array();
    for (json& token : file_["added_tokens"]) token["id"] = tokenizer.find(content_of(token)).value_or(0);
    file_["truncation"] = file_["padding"] = nullptr;
  }

  void set_special_tokens(const std::vector<int32_t>& start, std::optional<int32_t> end) {
    std::vector<std::pair<std::string, int32_t>> first(start.size());
    std::ranges::transform(start, first.begin(), [&](int32_t id) { return std::pair{spelling_of(id), id}; });
    if (start != tokenizer_.start_of_document() ||
        (!start.empty() && member_of(file_, "post_processor") == nullptr))
      file_["post_processor"] = start_processor(first);
    config_["add_bos_token"] = !start.empty();
    if (!start.empty() && start.front() != settings_.id_of(tokenizer_, "bos_token"))
      config_["bos_token"] = first.front().first;
    if (end && end != settings_.id_of(tokenizer_, "eos_token")) config_["eos_token"] = spelling_of(*end);
  }

  // GPT-2's files leave that to its own class, which the export does not use.
  void name_bos_if_unnamed(int32_t id) {
    for (const json& token : file_["added_tokens"]) {
      if (token.at("id") == id && token.value("special", false) && !config_.contains("bos_token"))
        config_["bos_token"] = content_of(token);
    }
  }

  void write_to(ExportedTokenizer& exported, int max_positions) {
    keep_names_from_adding_tokens();
    json& decoder = config_["added_tokens_decoder"] = json::object();
    for (json token : file_["added_tokens"]) {
      const std::string id = token["id"].dump();
      token.erase("id");
      decoder[id] = token;
    }
    config_["tokenizer_class"] = exported.tokenizer_class =
        has_qwen2_steps(file_) ? "Qwen2Tokenizer" : kPlainClass;
    // Version 4 would impose the first on the pre-tokenizer, and pass token types to generate().
    config_["add_prefix_space"] = file_.value(json::json_pointer("/pre_tokenizer/add_prefix_space"), false);
    config_["model_input_names"] = {"input_ids", "attention_mask"};
    if (const json* length = member_of(config_, "model_max_length");
        length != nullptr && *length < max_positions)
      config_["model_max_length"] = max_positions;
    for (const char* key : {"auto_map", "backend", "from_slow", "is_local", "tokenizer_file", "max_length",
                            "stride", "truncation_strategy", "pad_to_multiple_of"})
      config_.erase(key);
    if (file_ != stored_) exported.files["tokenizer.json"] = file_.dump();
    exported.files["tokenizer_config.json"] = as_file(config_);
  }

  const json& config() const { return config_; }

 private:
  std::string spelling_of(int32_t id) const {
    for (const json& token : file_.at("added_tokens")) {
      if (token.at("id") == id) return content_of(token);
    }
    const json& vocab = file_.at("model").at("vocab");
    if (vocab.is_array() && id < std::ssize(vocab)) return vocab[id][0];
    for (const auto& [token, number] : vocab.items()) {
      if (number == id) return token;
    }
    throw InputError("documents start or end with the id {}, which the tokenizer has no token for", id);
  }

  // transformers seeks each token that the settings name in a text, unless it is told to seek no special one.
  void keep_names_from_adding_tokens() {
    std::set<std::string> added;
    for (const json& token : file_["added_tokens"]) added.insert(content_of(token));
    const bool may_split =
        splits_special_ || std::ranges::none_of(file_["added_tokens"], [](const json& token) {
          return token.value("special", false);
        });
    const auto must_go = [&](const json& token) {
      const std::string content = content_of(token);
      if (added.contains(content)) return false;
      const bool may_stay = may_split && !content.empty() &&
                            (tokenizer_.find(content) || file_["model"]["vocab"].contains(content));
      splits_special_ = splits_special_ || may_stay;
      return !may_stay;
    };
    for (const std::string& key : settings_.token_keys()) {
      if (!must_go(config_[key])) continue;
      // The model's own stays if it can. Otherwise null, since a class may have a default.
      const json own = settings_.config().value(key, json());
      config_[key] = must_go(own) ? json() : own;
    }
    json extra = json::array();
    for (const char* key : {"extra_special_tokens", "additional_special_tokens"}) {
      if (!config_.value(key, json()).is_array()) continue;  // version 4 takes a list only as the latter
      for (const json& token : config_[key]) {
        if (!must_go(token)) extra.push_back(content_of(token));
      }
      config_.erase(key);
    }
    if (!extra.empty()) config_["additional_special_tokens"] = extra;
    if (config_.value("extra_special_tokens", json()).empty()) config_.erase("extra_special_tokens");
    config_["split_special_tokens"] = splits_special_;
  }

  const Tokenizer& tokenizer_;
  const TokenizerSettings& settings_;
  json config_;
  json stored_;  // the model's own tokenizer.json
  json file_;
  bool splits_special_ = false;
};

// For a tokenizer that kerf cannot apply, so that its files are the only word on its ids.
void keep_own_class(const fs::path& folder, const TokenizerSettings& settings, ExportedTokenizer& exported) {
  std::string& name = exported.tokenizer_class =
      content_of(settings.config().value("tokenizer_class", json()));
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  if (!name.empty() || !fs::exists(folder / "tokenizer.json")) return;
  json config = settings.config();
  config["tokenizer_class"] = name = kPlainClass;
  exported.files["tokenizer_config.json"] = as_file(config);
}

}  // namespace

ExportedTokenizer export_tokenizer(const fs::path& path, const proto::TokenizerInfo& info,
                                   const proto::ModelConfig& model) {
  const fs::path folder = fs::is_directory(path) ? path : path.parent_path();
  const TokenizerSettings settings(folder, info.stands_alone());
  std::unique_ptr<Tokenizer> tokenizer;
  try {
    tokenizer = open_tokenizer(path, info);
  } catch (const UnsupportedTokenizer&) {
    tokenizer = nullptr;
  }

  ExportedTokenizer exported{.ids = info};
  proto::TokenizerInfo& ids = exported.ids;
  const std::vector<int32_t> stops = stop_ids_of(folder, info, tokenizer.get());
  ids.mutable_eos_ids()->Assign(stops.begin(), stops.end());
  json generation = read_settings_file(folder / "generation_config.json");
  std::optional<int32_t> own_pad;
  if (tokenizer) {
    const std::vector<int32_t> start = start_of_document_of(*tokenizer, info);
    if (!start.empty()) ids.set_bos_id(start.front());
    if (const auto bos = settings.id_of(*tokenizer, "bos_token"); bos && !ids.has_bos_id())
      ids.set_bos_id(*bos);
    if (const json bos = generation.value("bos_token_id", json());
        !ids.has_bos_id() && bos.is_number_unsigned() && bos < model.vocab())
      ids.set_bos_id(bos);
    own_pad = settings.id_of(*tokenizer, "pad_token");
    if (own_pad && !ids.has_pad_id()) ids.set_pad_id(*own_pad);
    TokenizerRewrite rewrite(path, *tokenizer, settings);
    rewrite.set_special_tokens(start, end_of_document_of(*tokenizer, info));
    if (ids.has_bos_id()) rewrite.name_bos_if_unnamed(ids.bos_id());
    rewrite.write_to(exported, model.max_positions());
    json names = read_settings_file(folder / "special_tokens_map.json");
    for (const char* key : {"bos_token", "eos_token"}) {
      const json token = rewrite.config().value(key, json());
      if (!names.contains(key) || token.is_null() || content_of(names[key]) == content_of(token)) continue;
      names[key] = token;
      exported.files["special_tokens_map.json"] = as_file(names);
    }
  } else {
    keep_own_class(folder, settings, exported);
  }
  if (ids.has_pad_id() && ids.pad_id() >= model.vocab())
    ids.clear_pad_id();  // transformers would not load it

  if (generation.empty() && stops.empty()) return exported;
  generation["eos_token_id"] = one_or_list(ids.eos_ids());
  if (ids.has_bos_id()) generation["bos_token_id"] = ids.bos_id();
  if (ids.has_pad_id() && (member_of(generation, "pad_token_id") == nullptr || own_pad == ids.pad_id()))
    generation["pad_token_id"] = ids.pad_id();
  generation["transformers_version"] = kTransformersVersion;
  exported.files["generation_config.json"] = as_file(generation);
  return exported;
}

}  // namespace kerf

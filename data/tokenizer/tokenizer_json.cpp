#include "data/tokenizer/tokenizer_json.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <initializer_list>
#include <unordered_map>

#include "core/checksum.h"
#include "data/tokenizer/byte_level_bpe.h"

namespace kerf {
namespace {

using Json = nlohmann::json;
using Names = std::initializer_list<std::string_view>;

constexpr int32_t kMostIds = 1 << 24;  // model.vocab's limit

Json read_json(const fs::path& path) {
  try {
    return Json::parse(read_file(path));
  } catch (const Json::exception& failure) {
    throw InputError("{} is not JSON: {}", path.string(), failure.what());
  }
}

// Null counts as absent.
const Json* find(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

bool is_among(std::string_view name, Names names) {
  return std::ranges::find(names, name) != names.end();
}

// A component's type, with those of its members if it is a Sequence.
std::string type_of(const Json& component) {
  std::string type = component.value("type", "without a type");
  if (type != "Sequence") return type;
  const char* separator = " of ";
  for (const Json& members : component) {
    if (!members.is_array()) continue;
    for (const Json& member : members) type += std::exchange(separator, ", ") + member.value("type", "?");
  }
  return type;
}

// Early files, GPT-2's among them, give no type.
std::string model_type(const Json& model) {
  if (model.contains("type")) return type_of(model);
  if (model.contains("merges")) return "BPE";
  if (model.at("vocab").is_array()) return "Unigram";
  return model.contains("max_input_chars_per_word") ? "WordPiece" : "WordLevel";
}

class Reader {
 public:
  explicit Reader(const fs::path& path) : path_(path), file_(read_json(path)) {}

  std::unique_ptr<Tokenizer> read(std::optional<int32_t> usual_end) && {
    try {
      const Json* model = find(file_, "model");
      if (model == nullptr || !model->is_object()) fail("it has no model, so it is no tokenizer.json");
      check_model(*model);
      check_components();
      read_pre_tokenizer();
      read_vocab(*model);
      read_merges(*model);
      if (const Json* added = find(file_, "added_tokens")) read_added_tokens(*added);
    } catch (const Json::exception& failure) {
      fail(failure.what());
    }
    parts_.end_of_document = find_end_of_document(usual_end);
    parts_.fingerprint = to_hexadecimal(checksum_of(essence_));
    return std::make_unique<ByteLevelBpe>(std::move(parts_));
  }

 private:
  [[noreturn]] void fail(const std::string& fault) const {
    throw InputError("cannot use {}: {}", path_.string(), fault);
  }

  [[noreturn]] void refuse(const std::string& what) const {
    throw UnsupportedTokenizer("{} needs {}, which kerf lacks", path_.string(), what);
  }

  void refuse_other_keys(const Json& object, std::string_view prefix, Names known) const {
    for (const auto& [key, value] : object.items()) {
      if (!is_among(key, known) && !value.is_null()) refuse(fmt::format("the option {}{}", prefix, key));
    }
  }

  void require(const Json& object, std::string_view prefix, const char* key, const Json& supported) const {
    const Json* value = find(object, key);
    if (value != nullptr && *value != supported) refuse(fmt::format("{}{}={}", prefix, key, value->dump()));
  }

  void check_model(const Json& model) const {
    if (model_type(model) != "BPE") refuse("the model " + model_type(model));
    refuse_other_keys(model, "model.",
                      {"type", "vocab", "merges", "unk_token", "fuse_unk", "dropout", "byte_fallback",
                       "ignore_merges", "continuing_subword_prefix", "end_of_word_suffix"});
    require(model, "model.", "dropout", 0);
    require(model, "model.", "byte_fallback", false);
    require(model, "model.", "ignore_merges", false);
    require(model, "model.", "continuing_subword_prefix", "");
    require(model, "model.", "end_of_word_suffix", "");
  }

  void check_components() const {
    if (const Json* normalizer = find(file_, "normalizer")) refuse("the normalizer " + type_of(*normalizer));
    refuse_other_keys(file_, "",
                      {"version", "added_tokens", "pre_tokenizer", "model", "post_processor", "decoder"});
    require(file_, "", "version", "1.0");
    if (const Json* decoder = find(file_, "decoder");
        decoder != nullptr && type_of(*decoder) != "ByteLevel") {
      refuse("the decoder " + type_of(*decoder));
    }
    const Json* after = find(file_, "post_processor");
    if (after == nullptr) return;
    // These only add special tokens and move offsets, and kerf asks for neither.
    for (const Json& step : after->value("processors", Json::array({*after}))) {
      if (is_among(type_of(step), {"ByteLevel", "TemplateProcessing", "RobertaProcessing", "BertProcessing"}))
        continue;
      refuse("the post_processor " + type_of(step));
    }
  }

  void read_pre_tokenizer() {
    const Json* splitter = find(file_, "pre_tokenizer");
    if (splitter == nullptr) refuse("BPE with no pre_tokenizer");
    if (type_of(*splitter) != "ByteLevel") refuse("the pre_tokenizer " + type_of(*splitter));
    refuse_other_keys(*splitter, "pre_tokenizer.", {"type", "add_prefix_space", "trim_offsets", "use_regex"});
    require(*splitter, "pre_tokenizer.", "use_regex", true);
    parts_.adds_prefix_space = splitter->at("add_prefix_space").get<bool>();
    parts_.split_pattern = gpt2_split_pattern();
    essence_ += fmt::format("{}\n", parts_.adds_prefix_space);
  }

  int32_t read_id(const Json& id, const std::string& token) const {
    if (!id.is_number_unsigned() || id >= kMostIds) fail(fmt::format("`{}` has the id {}", token, id.dump()));
    return id.get<int32_t>();
  }

  void add_token(const std::string& token, int32_t id, std::string bytes) {
    if (id >= std::ssize(parts_.token_bytes)) parts_.token_bytes.resize(id + 1);
    if (!parts_.token_bytes[id].empty()) fail(fmt::format("`{}` shares the id {} with another", token, id));
    parts_.token_bytes[id] = std::move(bytes);
    ids_[token] = id;
  }

  std::optional<int32_t> id_of(const std::string& token) const {
    const auto found = ids_.find(token);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

  void read_vocab(const Json& model) {
    for (const auto& [token, entry] : model.at("vocab").get_ref<const Json::object_t&>()) {
      const int32_t id = read_id(entry, token);
      add_token(token, id, bytes_of_token(token));
      essence_ += fmt::format("{} {}\n", id, token);
    }
    for (int byte = 0; byte < 256; ++byte) {
      parts_.byte_ids[byte] = id_of(spell_byte(static_cast<uint8_t>(byte)));
      const bool is_in_utf8 = byte < 0xc0 || (byte > 0xc1 && byte < 0xf5);
      if (parts_.byte_ids[byte] || !is_in_utf8 || find(model, "unk_token") == nullptr) continue;
      refuse(fmt::format("model.unk_token for the byte {:#04x}", byte));
    }
  }

  std::pair<std::string, std::string> read_pair(const Json& merge) const {
    if (merge.is_array() && merge.size() == 2) return merge.get<std::pair<std::string, std::string>>();
    const std::string line = merge.is_string() ? merge.get<std::string>() : "";
    if (std::ranges::count(line, ' ') != 1) fail(fmt::format("the merge {} is not a pair", merge.dump()));
    return {line.substr(0, line.find(' ')), line.substr(line.find(' ') + 1)};
  }

  void read_merges(const Json& model) {
    for (const Json& merge : model.at("merges").get_ref<const Json::array_t&>()) {
      if (merge.is_string() && merge.get_ref<const std::string&>().starts_with("#version")) continue;
      const auto known = [&](const std::string& token) {
        if (const auto id = id_of(token)) return *id;
        fail(fmt::format("the merge {} needs `{}`, which is not in the vocabulary", merge.dump(), token));
      };
      const std::pair<std::string, std::string> pair = read_pair(merge);
      const std::array ids{known(pair.first), known(pair.second), known(pair.first + pair.second)};
      parts_.merges.add(ids[0], ids[1], ids[2]);
      essence_ += fmt::format("{}+{}\n", ids[0], ids[1]);
    }
  }

  void read_added_tokens(const Json& entries) {
    for (const Json& entry : entries.get_ref<const Json::array_t&>()) {
      refuse_other_keys(entry, "added_tokens.",
                        {"id", "content", "special", "normalized", "lstrip", "rstrip", "single_word"});
      require(entry, "added_tokens.", "single_word", false);
      const auto content = entry.at("content").get<std::string>();
      if (content.empty()) continue;
      const AddedToken token{content, read_id(entry.at("id"), content), entry.at("lstrip").get<bool>(),
                             entry.at("rstrip").get<bool>()};
      // The reference library numbers them itself, so a file that says otherwise has two readings.
      const int32_t due = id_of(content).value_or(static_cast<int32_t>(ids_.size()));
      if (token.id != due) fail(fmt::format("`{}` has the id {}, where {} is due", content, token.id, due));
      if (!id_of(content)) add_token(content, token.id, content);
      const bool is_normalized = entry.at("normalized").get<bool>();
      (is_normalized ? parts_.normalized_tokens : parts_.raw_tokens).add(token);
      essence_ += fmt::format("{} {} {} {}\n", token.id, token.strips_left, token.strips_right, content);
    }
  }

  std::optional<Json> setting_beside(const char* file, const char* key) const {
    const fs::path path = path_.parent_path() / file;
    if (!fs::exists(path)) return std::nullopt;
    const Json settings = read_json(path);
    const Json* value = find(settings, key);
    return value == nullptr ? std::nullopt : std::optional(*value);
  }

  std::optional<int32_t> find_end_of_document(std::optional<int32_t> usual) const {
    if (const auto token = setting_beside("tokenizer_config.json", "eos_token")) {
      const Json* content = token->is_object() ? find(*token, "content") : &*token;
      return content != nullptr && content->is_string() ? id_of(content->get<std::string>()) : std::nullopt;
    }
    const Json ids = setting_beside("config.json", "eos_token_id").value_or(usual ? Json(*usual) : Json());
    const Json& id = ids.is_array() && !ids.empty() ? ids.front() : ids;
    const bool is_token = id.is_number_integer() && id >= 0 && id < parts_.token_bytes.size();
    return is_token ? std::optional(id.get<int32_t>()) : std::nullopt;
  }

  fs::path path_;
  Json file_;
  std::unordered_map<std::string, int32_t> ids_;
  ByteLevelBpe::Parts parts_;
  std::string essence_;  // the tokens and rules in one spelling, for the fingerprint
};

}  // namespace

std::unique_ptr<Tokenizer> read_tokenizer_json(const fs::path& path, std::optional<int32_t> usual_end) {
  return Reader(path).read(usual_end);
}

}  // namespace kerf

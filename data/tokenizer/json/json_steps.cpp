#include "data/tokenizer/json/json_steps.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "data/tokenizer/json/json_document.h"
#include "data/tokenizer/steps/known_patterns.h"
#include "data/tokenizer/steps/rewriters.h"
#include "data/tokenizer/steps/splitters.h"
#include "data/tokenizer/tokenizer.h"
#include "data/tokenizer/unicode/characters.h"
#include "data/tokenizer/unicode/normal_forms.h"

namespace kerf {
namespace {

constexpr size_t kLongestPattern = 4096;
constexpr size_t kLongestInsertion = 64;
constexpr size_t kMostGrowth = 4096;

// The most that a text may be lengthened, by steps that each multiply its length.
class TextGrowth {
 public:
  void multiply(size_t factor) {
    factor_ *= std::max<size_t>(1, factor);
    if (factor_ > kMostGrowth)
      throw InputError("its steps could make a text over {} times as long", kMostGrowth);
  }

 private:
  size_t factor_ = 1;
};

struct PatternSource {
  explicit PatternSource(const JsonComponent& owner) {
    const JsonComponent pattern = owner.child("pattern");
    pattern.allow_keys({"String", "Regex"});
    is_regex = pattern.find("Regex") != nullptr;
    text = pattern.text(is_regex ? "Regex" : "String", kLongestPattern);
  }

  bool is_regex = false;
  std::string text;
};

struct MetaspaceOptions {
  explicit MetaspaceOptions(const JsonComponent& component) {
    component.allow_keys({"replacement", "prepend_scheme", "split", "add_prefix_space", "str_rep"});
    replacement = component.character("replacement");
    const bool may_add = component.flag("add_prefix_space", true);
    const size_t scheme = component.choice("prepend_scheme", {"never", "first", "always"}, may_add ? 2 : 0);
    if (!may_add && scheme != 0)
      throw InputError("Metaspace has a prepend_scheme, but add_prefix_space=false");
    has_prefix = scheme != 0;
    only_first = scheme == 1;
    splits = component.flag("split", true);
  }

  std::string replacement;
  bool has_prefix = false;
  bool only_first = false;
  bool splits = false;
};

SplitBehavior behavior_of(const JsonComponent& component) {
  return static_cast<SplitBehavior>(component.choice(
      "behavior", {"Isolated", "Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"}, 0));
}

// What a post-processor adds after a text gives way to the end of the document.
std::vector<int32_t> ids_put_first(const JsonComponent& processor) {
  constexpr size_t kMostIds = 64;
  std::vector<int32_t> ids;
  const auto add = [&](const nlohmann::json& id) {
    if (!id.is_number_unsigned() || id >= kMostTokenIds || ids.size() == kMostIds)
      throw InputError("its post_processor adds what is no id, or more than {} of them", kMostIds);
    ids.push_back(id.get<int32_t>());
  };
  const std::string type = processor.type();
  if (type == "TemplateProcessing") {
    for (const JsonComponent& piece : processor.children("single")) {
      if (piece.find("Sequence") != nullptr) break;
      const std::string name = piece.child("SpecialToken").text("id", kLongestPattern);
      const nlohmann::json* listed = processor.child("special_tokens").child(name.c_str()).find("ids");
      for (const nlohmann::json& id : listed != nullptr ? *listed : nlohmann::json()) add(id);
    }
  } else if (type == "RobertaProcessing" || type == "BertProcessing") {
    const nlohmann::json* pair = processor.find("cls");
    add(pair != nullptr && pair->is_array() && pair->size() == 2 ? pair->back() : nlohmann::json());
  } else if (type != "ByteLevel") {
    processor.refuse();
  }
  return ids;
}

class StepsReader {
 public:
  JsonSteps read(const JsonComponent& file) && {
    for (const JsonComponent& one : file.sequence("normalizer", "normalizers"))
      steps_.normalizer.push_back(read_normalizer(one));
    const std::vector<JsonComponent> splitters = file.sequence("pre_tokenizer", "pretokenizers");
    for (const JsonComponent& one : splitters) add_pre_tokenizer(one, &one == &splitters.back());
    growth_ = {};
    for (const JsonComponent& one : file.sequence("decoder", "decoders")) add_decoder(one);
    if (file.find("decoder") == nullptr) add_implied_decoder(file);
    for (const JsonComponent& one : file.sequence("post_processor", "processors")) {
      const std::vector<int32_t> ids = ids_put_first(one);
      steps_.start_of_document.insert(steps_.start_of_document.begin(), ids.begin(), ids.end());
    }
    return std::move(steps_);
  }

 private:
  std::unique_ptr<TextStep> read_normalizer(const JsonComponent& one) {
    const std::string type = one.type();
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      one.allow_keys({});
      growth_.multiply(type[2] == 'K' ? 11 : 3);
      return normal_form_step(type.ends_with('C'), type[2] == 'K');
    }
    if (type == "Lowercase") {
      one.allow_keys({});
      growth_.multiply(2);
      return lowercase_step();
    }
    if (type == "Strip") {
      one.allow_keys({"strip_left", "strip_right"});
      return strip_step(one.flag("strip_left"), one.flag("strip_right"));
    }
    if (type == "Prepend") {
      one.allow_keys({"prepend"});
      std::string prefix = one.text("prepend", kLongestInsertion);
      if (prefix.empty()) one.refuse("of nothing");
      growth_.multiply(1 + prefix.size());
      return prefix_step(std::move(prefix), PrefixRule::always);
    }
    if (type != "Replace") one.refuse();
    const PatternSource pattern(one);
    std::string content = read_replacement(one);
    if (pattern.is_regex) return replace_step(regex_pattern(pattern.text), std::move(content));
    return replace_text_step(pattern.text, std::move(content));
  }

  std::string read_replacement(const JsonComponent& replace) {
    replace.allow_keys({"pattern", "content"});
    std::string content = replace.text("content", kLongestInsertion);
    const PatternSource pattern(replace);
    const bool may_be_empty = pattern.is_regex || pattern.text.empty();
    growth_.multiply(may_be_empty ? 1 + content.size()
                                  : (content.size() + pattern.text.size() - 1) / pattern.text.size());
    return content;
  }

  void add_pre_tokenizer(const JsonComponent& one, bool is_last) {
    const std::string type = one.type();
    if (type == "ByteLevel") return add_byte_level(one, is_last);
    if (type == "Metaspace") return add_metaspace(one);
    steps_.pre_tokenizer.push_back(read_splitter(one));
  }

  static std::unique_ptr<TextStep> read_splitter(const JsonComponent& one) {
    const std::string type = one.type();
    if (type == "Split") {
      one.allow_keys({"pattern", "behavior", "invert"});
      const PatternSource pattern(one);
      const bool inverts = one.flag("invert", false);
      if (pattern.is_regex) return regex_split_step(pattern.text, behavior_of(one), inverts);
      return split_step(literal_pattern(pattern.text), behavior_of(one), inverts);
    }
    if (type == "Digits") {
      one.allow_keys({"individual_digits"});
      return split_step(character_pattern("numeral", is_numeral),
                        one.flag("individual_digits") ? SplitBehavior::isolated : SplitBehavior::contiguous);
    }
    if (type == "Punctuation") {
      one.allow_keys({"behavior"});
      return split_step(character_pattern("punctuation", is_punctuation), behavior_of(one));
    }
    if (type == "CharDelimiterSplit") {
      one.allow_keys({"delimiter"});
      return split_step(literal_pattern(one.character("delimiter")), SplitBehavior::removed);
    }
    if (type != "Whitespace" && type != "WhitespaceSplit") one.refuse();
    one.allow_keys({});
    const char* words = type == "Whitespace" ? R"([\w\u200c\u200d]+|[^\w\u200c\u200d\s]+)" : R"(\S+)";
    return regex_split_step(words, SplitBehavior::removed, true);
  }

  void add_byte_level(const JsonComponent& one, bool is_last) {
    one.allow_keys({"add_prefix_space", "trim_offsets", "use_regex"});
    TextSteps& steps = steps_.pre_tokenizer;
    if (one.flag("add_prefix_space")) steps.push_back(prefix_step(" ", PrefixRule::if_absent));
    if (one.flag("use_regex", true))
      steps.push_back(regex_split_step(std::string(kGpt2Pattern), SplitBehavior::isolated));
    if (!is_last) steps.push_back(spell_bytes_step());
    growth_.multiply(4);
    steps_.ends_in_bytes = is_last;
    has_byte_level_ = true;
  }

  void add_metaspace(const JsonComponent& one) {
    const MetaspaceOptions options(one);
    TextSteps& steps = steps_.pre_tokenizer;
    // Several words might then come from the first character, and the library would take each as the first.
    if (options.only_first && !steps.empty() &&
        (!steps_.normalizer.empty() || has_byte_level_ || !metaspace_.empty()))
      one.refuse("with prepend_scheme=first after steps that both change and split the text");
    steps.push_back(replace_text_step(" ", options.replacement));
    if (options.has_prefix) {
      steps.push_back(prefix_step(options.replacement, options.only_first
                                                           ? PrefixRule::if_absent_from_document
                                                           : PrefixRule::if_absent));
    }
    if (options.splits) steps.push_back(split_before_step(options.replacement));
    growth_.multiply(1 + options.replacement.size());
    metaspace_ = {metaspace_decoder(options.replacement, options.has_prefix)};
  }

  // kerf decodes a token at a time. So once the library has joined the tokens, it can only strip the first.
  void add_decoder(const JsonComponent& one) {
    const std::string type = one.type();
    std::vector<DecoderStep>& steps = steps_.decoder;
    if (type == "Fuse") {
      is_fused_ = true;
    } else if (type == "Strip") {
      one.allow_keys({"content", "start", "stop"});
      if (is_fused_ && (one.number("start") > 1 || one.number("stop") > 0))
        one.refuse("of more than a first character");
      steps.push_back(
          strip_decoder(one.character("content"), one.number("start"), one.number("stop"), is_fused_));
    } else if (is_fused_) {
      one.refuse("after the tokens are joined");
    } else if (type == "ByteLevel") {
      steps.push_back(byte_level_decoder());
      steps_.decodes_bytes = is_fused_ = true;
    } else if (type == "ByteFallback") {
      steps.push_back(byte_fallback_decoder());
    } else if (type == "Metaspace") {
      const MetaspaceOptions options(one);
      steps.push_back(metaspace_decoder(options.replacement, options.has_prefix));
    } else if (type == "Replace") {
      const PatternSource pattern(one);
      if (pattern.is_regex || pattern.text.empty()) one.refuse("of anything but a string");
      steps.push_back(replace_decoder(pattern.text, read_replacement(one)));
    } else {
      one.refuse();
    }
  }

  // The library would put spaces between the tokens as they are spelled; undoing the spelling is of more use.
  void add_implied_decoder(const JsonComponent& file) {
    steps_.decoder = std::move(metaspace_);
    if (file.child("model").flag("byte_fallback", false)) steps_.decoder.push_back(byte_fallback_decoder());
    if (has_byte_level_) steps_.decoder.push_back(byte_level_decoder());
    steps_.decodes_bytes = has_byte_level_;
  }

  JsonSteps steps_;
  TextGrowth growth_;
  bool has_byte_level_ = false;
  std::vector<DecoderStep> metaspace_;  // what undoes the pre-tokenizer of that name, if there is one
  bool is_fused_ = false;
};

}  // namespace

JsonSteps read_steps(const JsonComponent& file) {
  return StepsReader().read(file);
}

}  // namespace kerf

#include "data/tokenizer/steps/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>

#include "core/input_limits.h"
#include "core/unicode.h"
#include "data/tokenizer/steps/regex_syntax.h"
#include "data/tokenizer/tokenizer.h"

namespace kerf {

struct Matcher::Memory {
  template <class T>
  using Handle = std::unique_ptr<T, void (*)(T*)>;

  Handle<pcre2_match_data> data{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Handle<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
  Handle<pcre2_jit_stack> stack{nullptr, pcre2_jit_stack_free};  // only if the usual one runs out
};

namespace {

constexpr size_t kRegexStackBytes = size_t{256} << 20;
// Backtracking that is linear in the text stays far below this many steps.
constexpr size_t kRegexSteps = 10'000;
constexpr size_t kRegexStepsPerByte = 32;

std::string explain_pcre2(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

class LiteralPattern final : public Pattern {
 public:
  explicit LiteralPattern(std::string text) : text_(std::move(text)) {}

  std::optional<Match> find(std::string_view text, size_t from, Matcher& /*matcher*/) const override {
    const size_t at = text_.size() == 1 ? text.find(text_[0], from) : text.find(text_, from);
    return at == std::string_view::npos ? std::nullopt : std::optional(Match{at, at + text_.size()});
  }

  bool may_touch(char32_t character) const override {
    for (size_t at = 0; at < text_.size();) {
      if (read_character(text_, at) == character) return true;
    }
    return text_.empty();
  }

  std::string describe() const override { return fmt::format("text {}:{}", text_.size(), text_); }

 private:
  std::string text_;
};

class CharacterPattern final : public Pattern {
 public:
  CharacterPattern(std::string name, bool (*holds)(char32_t)) : name_(std::move(name)), holds_(holds) {
    for (char32_t character = 0; character < common_.size(); ++character)
      common_[character] = holds(character);
  }

  std::optional<Match> find(std::string_view text, size_t from, Matcher& /*matcher*/) const override {
    for (size_t end = from; end < text.size();) {
      const size_t begin = end;
      if (may_touch(read_character(text, end))) return Match{begin, end};
    }
    return std::nullopt;
  }

  bool may_touch(char32_t character) const override {
    return character < common_.size() ? common_[character] : holds_(character);
  }

  std::string describe() const override { return name_; }

 private:
  std::string name_;
  bool (*holds_)(char32_t);
  std::array<bool, 0x800> common_{};
};

class RegexPattern final : public Pattern {
 public:
  explicit RegexPattern(std::string expression) : expression_(std::move(expression)) {
    const TranslatedRegex translated = translate_regex(expression_);
    code_ = compile(translated.pattern);
    has_jit_ = pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE) == 0;  // if not, matching is only slower
    uint32_t matches_empty = 0;
    pcre2_pattern_info(code_.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
    if (!translated.looks_around && matches_empty == 0) alphabet_ = compile(translated.alphabet);
  }

  std::optional<Match> find(std::string_view text, size_t from, Matcher& matcher) const override {
    Matcher::Memory& memory = matcher.memory();
    const size_t steps =
        std::min<size_t>(UINT32_MAX, kRegexSteps + kRegexStepsPerByte * (text.size() - from));
    pcre2_set_match_limit(memory.context.get(), static_cast<uint32_t>(steps));
    // PCRE2's own check of the encoding would read all the rest of the text for each word.
    const auto run = [&] {
      return (has_jit_ ? pcre2_jit_match : pcre2_match)(code_.get(), units_of(text), text.size(), from,
                                                        PCRE2_NO_UTF_CHECK, memory.data.get(),
                                                        memory.context.get());
    };
    int outcome = run();
    if (outcome == PCRE2_ERROR_JIT_STACKLIMIT && !memory.stack) {
      memory.stack.reset(pcre2_jit_stack_create(1 << 20, kRegexStackBytes, nullptr));
      pcre2_jit_stack_assign(memory.context.get(), nullptr, memory.stack.get());
      outcome = run();
    }
    if (outcome == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (outcome < 0) {
      throw InputError("the tokenizer's pattern `{}` backtracks too much on the text `{}`: {}",
                       printable(expression_), printable(text.substr(from, 60)), explain_pcre2(outcome));
    }
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(memory.data.get());
    return Match{ends[0], ends[1]};
  }

  bool may_touch(char32_t character) const override {
    if (!alphabet_) return true;
    std::string text;
    append_character(character, text);
    Matcher matcher;
    return pcre2_match(alphabet_.get(), units_of(text), text.size(), 0, 0, matcher.memory().data.get(),
                       nullptr) != PCRE2_ERROR_NOMATCH;
  }

  std::string describe() const override {
    return fmt::format("regex {}:{}", expression_.size(), expression_);
  }

 private:
  using Code = Matcher::Memory::Handle<pcre2_code>;

  static PCRE2_SPTR units_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

  Code compile(const std::string& pattern) const {
    int fault = 0;
    PCRE2_SIZE offset = 0;
    Code code(
        pcre2_compile(units_of(pattern), pattern.size(), PCRE2_UTF | PCRE2_UCP, &fault, &offset, nullptr),
        pcre2_code_free);
    if (!code)
      throw UnsupportedTokenizer("the pattern `{}` ({})", printable(expression_), explain_pcre2(fault));
    return code;
  }

  std::string expression_;
  Code code_{nullptr, pcre2_code_free};
  Code alphabet_{nullptr, pcre2_code_free};  // none if any character may sway a match
  bool has_jit_ = false;
};

}  // namespace

Matcher::Matcher() = default;
Matcher::~Matcher() = default;

Matcher::Memory& Matcher::memory() {
  if (!memory_) {
    memory_ = std::make_unique<Memory>();
    if (!memory_->data || !memory_->context) throw std::bad_alloc();
    pcre2_set_heap_limit(memory_->context.get(), kRegexStackBytes >> 10);
  }
  return *memory_;
}

size_t Pattern::skip_character(std::string_view text, size_t at) {
  ++at;
  while (at < text.size() && continues_character(text[at])) ++at;
  return at;
}

std::unique_ptr<Pattern> literal_pattern(std::string text) {
  return std::make_unique<LiteralPattern>(std::move(text));
}

std::unique_ptr<Pattern> character_pattern(std::string name, bool (*holds)(char32_t)) {
  return std::make_unique<CharacterPattern>(std::move(name), holds);
}

std::unique_ptr<Pattern> regex_pattern(std::string expression) {
  return std::make_unique<RegexPattern>(std::move(expression));
}

}  // namespace kerf

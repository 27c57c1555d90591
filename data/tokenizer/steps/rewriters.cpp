#include "data/tokenizer/steps/rewriters.h"

#include <fmt/format.h>

#include <array>

#include "core/unicode.h"
#include "data/tokenizer/unicode/characters.h"

namespace kerf {
namespace {

// The start of a text that has lost its first character.
TextStart start_after_loss(TextStart start) {
  return start == TextStart::document ? TextStart::boundary : start;
}

class PrefixStep final : public TextStep {
 public:
  PrefixStep(std::string prefix, PrefixRule rule) : prefix_(std::move(prefix)), rule_(rule) {}

  void apply(std::string_view text, TextStart start, StepState& state) const override {
    const bool is_due =
        rule_ == PrefixRule::if_absent_from_document ? start == TextStart::document : start != TextStart::cut;
    if (!is_due || (rule_ != PrefixRule::always && text.starts_with(prefix_))) return state.pass(text, start);
    state.pass(state.buffer.assign(prefix_).append(text), start);
  }

  // A text that follows a cut gets no prefix, so it must not be one that would.
  bool allows_cut(Seam& seam) const override { return seam.lies == Seam::Lies::inside_word; }
  bool adds_prefix() const override { return true; }

  std::string describe() const override {
    constexpr std::array kNames{"always", "if absent", "first"};
    return fmt::format("prefix {} {}:{}", kNames[static_cast<size_t>(rule_)], prefix_.size(), prefix_);
  }

 private:
  std::string prefix_;
  PrefixRule rule_;
};

class ReplaceStep : public TextStep {
 public:
  ReplaceStep(std::unique_ptr<Pattern> pattern, std::string content)
      : pattern_(std::move(pattern)), content_(std::move(content)) {}

  void apply(std::string_view text, TextStart start, StepState& state) const override {
    state.buffer.clear();
    size_t done = 0;
    pattern_->for_each(text, state.matcher, [&](Match match) {
      // The library takes the content to come from the match's last character.
      if (match.begin == 0 && match.end > 0 && (content_.empty() || character_before(text, match.end) > 0))
        start = start_after_loss(start);
      state.buffer.append(text, done, match.begin - done).append(content_);
      done = match.end;
    });
    state.pass(state.buffer.append(text, done), start);
  }

  bool allows_cut(Seam& seam) const override {
    return !pattern_->may_touch(seam.before) && !pattern_->may_touch(seam.after);
  }

  std::string describe() const override {
    return fmt::format("replace {} by {}:{}", pattern_->describe(), content_.size(), content_);
  }

 protected:
  const std::string& content() const { return content_; }

 private:
  std::unique_ptr<Pattern> pattern_;
  std::string content_;
};

// With content that is not empty.
class ReplaceCharacterStep final : public ReplaceStep {
 public:
  ReplaceCharacterStep(const std::string& old, std::string fresh)
      : ReplaceStep(literal_pattern(old), std::move(fresh)), old_(first_character(old)) {}

  bool allows_cut(Seam& seam) const override {
    if (seam.before == old_) seam.before = last_character(content());
    if (seam.after == old_) seam.after = first_character(content());
    return true;
  }

 private:
  char32_t old_;
};

class StripStep final : public TextStep {
 public:
  StripStep(bool left, bool right) : left_(left), right_(right) {}

  void apply(std::string_view text, TextStart start, StepState& state) const override {
    const size_t lost = left_ && start != TextStart::cut ? count_leading_space(text) : 0;
    text.remove_prefix(lost);
    if (right_) text.remove_suffix(count_trailing_space(text));
    state.pass(text, lost > 0 ? start_after_loss(start) : start);
  }

  bool allows_cut(Seam& seam) const override { return !is_white_space(seam.before); }
  std::string describe() const override { return fmt::format("strip {} {}", left_, right_); }

 private:
  bool left_;
  bool right_;
};

// Rewrites each character by itself.
class MapStep final : public TextStep {
 public:
  using Append = void (*)(std::string_view text, std::string& out);

  MapStep(const char* name, Append append) : name_(name), append_(append) {}

  void apply(std::string_view text, TextStart start, StepState& state) const override {
    state.buffer.clear();
    append_(text, state.buffer);
    state.pass(state.buffer, start);
  }

  bool allows_cut(Seam& seam) const override {
    seam.before = last_character(mapped(seam.before));
    seam.after = first_character(mapped(seam.after));
    return true;
  }

  std::string describe() const override { return name_; }

 private:
  std::string mapped(char32_t character) const {
    std::string text;
    std::string out;
    append_character(character, text);
    append_(text, out);
    return out;
  }

  const char* name_;
  Append append_;
};

}  // namespace

std::unique_ptr<TextStep> prefix_step(std::string prefix, PrefixRule rule) {
  return std::make_unique<PrefixStep>(std::move(prefix), rule);
}

std::unique_ptr<TextStep> replace_step(std::unique_ptr<Pattern> pattern, std::string content) {
  return std::make_unique<ReplaceStep>(std::move(pattern), std::move(content));
}

std::unique_ptr<TextStep> replace_text_step(const std::string& old, std::string content) {
  if (!is_one_character(old) || content.empty())
    return replace_step(literal_pattern(old), std::move(content));
  return std::make_unique<ReplaceCharacterStep>(old, std::move(content));
}

std::unique_ptr<TextStep> strip_step(bool left, bool right) {
  return std::make_unique<StripStep>(left, right);
}

std::unique_ptr<TextStep> lowercase_step() {
  return std::make_unique<MapStep>("lowercase", [](std::string_view text, std::string& out) {
    for (size_t at = 0; at < text.size();) append_lowercase(read_character(text, at), out);
  });
}

std::unique_ptr<TextStep> spell_bytes_step() {
  return std::make_unique<MapStep>("spell bytes", append_spelled_bytes);
}

}  // namespace kerf

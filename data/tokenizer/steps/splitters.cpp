#include "data/tokenizer/steps/splitters.h"

#include <fmt/format.h>

#include <array>

#include "core/unicode.h"
#include "data/tokenizer/steps/known_patterns.h"

namespace kerf {
namespace {

class SplitStep : public TextStep {
 public:
  SplitStep(std::unique_ptr<Pattern> pattern, SplitBehavior behavior, bool inverts)
      : pattern_(std::move(pattern)), behavior_(behavior), inverts_(inverts) {}

  void apply(std::string_view text, TextStart start, StepState& state) const override {
    Match word;  // the stretches that are joined so far
    bool was_match = false;
    const auto finish_word = [&] {
      if (!was_match || behavior_ != SplitBehavior::removed) state.pass(text, start, word.begin, word.end);
      word.begin = word.end;
    };
    const auto add_stretch = [&](size_t end, bool is_match) {
      if (!joins(was_match, is_match)) finish_word();
      word.end = end;
      was_match = is_match;
    };
    pattern_->for_each(text, state.matcher, [&](Match match) {
      if (match.begin > word.end) add_stretch(match.begin, inverts_);
      add_stretch(match.end, !inverts_);
    });
    if (word.end < text.size()) add_stretch(text.size(), inverts_);
    finish_word();
  }

  // No match spans a character that the pattern cannot touch, so the matches are the same on each side.
  bool allows_cut(Seam& seam) const override {
    const bool touches_before = pattern_->may_touch(seam.before);
    const bool touches_after = pattern_->may_touch(seam.after);
    if (touches_before && touches_after) return false;
    if (behavior_ == SplitBehavior::removed && inverts_) {
      seam.lies = Seam::Lies::between_words;
    } else if (touches_before || touches_after) {
      seam.lies = Seam::Lies::unsure;
    }
    return true;
  }

  std::string describe() const override {
    constexpr std::array kNames{"isolated", "removed", "contiguous", "with previous", "with next"};
    return fmt::format("split {} {} {}", kNames[static_cast<size_t>(behavior_)], inverts_,
                       pattern_->describe());
  }

 private:
  bool joins(bool was_match, bool is_match) const {
    switch (behavior_) {
      case SplitBehavior::contiguous: return was_match == is_match;
      case SplitBehavior::merged_with_previous: return !was_match && is_match;
      case SplitBehavior::merged_with_next: return was_match && !is_match;
      default: return false;
    }
  }

  std::unique_ptr<Pattern> pattern_;
  SplitBehavior behavior_;
  bool inverts_;
};

// For a behavior that makes each match a word.
class KnownSplitStep final : public SplitStep {
 public:
  KnownSplitStep(const KnownPattern& known, SplitBehavior behavior, bool inverts)
      : SplitStep(regex_pattern(std::string(known.expression)), behavior, inverts), scan_(known.scan) {}

  void apply(std::string_view text, TextStart start, StepState& state) const override {
    if (scan_ == nullptr) return SplitStep::apply(text, start, state);
    for (size_t at = 0; at < text.size();) {
      const size_t end = scan_(text, at);
      state.pass(text, start, at, end);
      at = end;
    }
  }

  bool allows_cut(Seam& seam) const override {
    seam.lies = Seam::Lies::between_words;
    return parts_known_patterns(seam);
  }

 private:
  KnownPattern::Scanner scan_;
};

class SplitBeforeStep final : public SplitStep {
 public:
  explicit SplitBeforeStep(const std::string& character)
      : SplitStep(literal_pattern(character), SplitBehavior::merged_with_next, false),
        character_(first_character(character)) {}

  bool allows_cut(Seam& seam) const override {
    if (seam.after == character_) seam.lies = Seam::Lies::between_words;
    return true;
  }

 private:
  char32_t character_;
};

}  // namespace

std::unique_ptr<TextStep> split_step(std::unique_ptr<Pattern> pattern, SplitBehavior behavior, bool inverts) {
  return std::make_unique<SplitStep>(std::move(pattern), behavior, inverts);
}

std::unique_ptr<TextStep> regex_split_step(const std::string& expression, SplitBehavior behavior,
                                           bool inverts) {
  const KnownPattern* known = find_known_pattern(expression);
  const bool keeps_matches =
      behavior == SplitBehavior::isolated || (behavior == SplitBehavior::removed && inverts);
  if (known != nullptr && keeps_matches) return std::make_unique<KnownSplitStep>(*known, behavior, inverts);
  return split_step(regex_pattern(expression), behavior, inverts);
}

std::unique_ptr<TextStep> split_before_step(const std::string& character) {
  return std::make_unique<SplitBeforeStep>(character);
}

}  // namespace kerf

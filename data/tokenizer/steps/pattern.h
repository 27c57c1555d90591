#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace kerf {

// One thread's memory for matching regular expressions.
class Matcher {
 public:
  Matcher();
  ~Matcher();

  struct Memory;
  Memory& memory();

 private:
  std::unique_ptr<Memory> memory_;
};

struct Match {
  size_t begin = 0;
  size_t end = 0;
};

// What Split and Replace look for in UTF-8 text.
class Pattern {
 public:
  virtual ~Pattern() = default;

  // The first that starts at `from` or later. A pattern that takes far too long is an InputError.
  virtual std::optional<Match> find(std::string_view text, size_t from, Matcher& matcher) const = 0;
  // Whether the character can be in a match, or sway one.
  virtual bool may_touch(char32_t character) const = 0;
  virtual std::string describe() const = 0;

  // Calls `take` with each match. As in Oniguruma, none that is empty directly follows another.
  template <class Take>
  void for_each(std::string_view text, Matcher& matcher, Take take) const {
    size_t last_end = std::string_view::npos;
    for (size_t from = 0; from <= text.size();) {
      const std::optional<Match> match = find(text, from, matcher);
      if (!match) return;
      if (match->end == last_end) {
        from = skip_character(text, from);
        continue;
      }
      take(*match);
      from = last_end = match->end;
    }
  }

 private:
  static size_t skip_character(std::string_view text, size_t at);
};

std::unique_ptr<Pattern> literal_pattern(std::string text);
// Matches one character at a time.
std::unique_ptr<Pattern> character_pattern(std::string name, bool (*holds)(char32_t));
// In Oniguruma's syntax. What kerf cannot translate is an UnsupportedTokenizer, whose message only names it.
std::unique_ptr<Pattern> regex_pattern(std::string expression);

}  // namespace kerf

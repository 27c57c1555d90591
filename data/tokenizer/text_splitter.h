#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace kerf {

// Cuts text into words by a regular expression, in PCRE2's syntax.
class TextSplitter {
 public:
  explicit TextSplitter(const std::string& pattern);

  // Calls `take` with each match, and with whatever lies between matches. The text must be UTF-8.
  void split(std::string_view text, const std::function<void(std::string_view)>& take) const;

 private:
  struct Compiled;

  std::shared_ptr<const Compiled> compiled_;
};

// Contractions; letters, digits or other marks, with the space before them; white space.
std::string gpt2_split_pattern();

}  // namespace kerf

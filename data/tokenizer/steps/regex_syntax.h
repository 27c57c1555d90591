#pragma once

#include <string>
#include <string_view>

namespace kerf {

struct TranslatedRegex {
  std::string pattern;
  std::string alphabet;       // matches each character that the pattern can consume
  bool looks_around = false;  // with an anchor, a lookahead or a lookbehind
};

// From Oniguruma's syntax and Unicode 16, which the `tokenizers` library uses, to PCRE2's. It takes only what
// is known to mean the same: anything else is an UnsupportedTokenizer, whose message only names it.
TranslatedRegex translate_regex(std::string_view expression);

}  // namespace kerf

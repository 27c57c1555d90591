#include "data/tokenizer/steps/regex_syntax.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <set>

#include "core/input_limits.h"
#include "core/unicode.h"
#include "data/tokenizer/tokenizer.h"
#include "data/tokenizer/unicode/unicode_changes.h"

namespace kerf {
namespace {

constexpr size_t kDeepestRegex = 32;

// These are insides of character classes. The first is not \s, in which PCRE2 counts U+180E too.
constexpr std::string_view kSpaceMembers = R"(\t-\r\x{85}\p{Z})";
constexpr std::string_view kFramedLetters =
    R"(\x{24b6}-\x{24e9}\x{1f130}-\x{1f149}\x{1f150}-\x{1f169}\x{1f170}-\x{1f189})";
constexpr std::string_view kLatin1Numbers = R"(\x{b2}\x{b3}\x{b9}\x{bc}-\x{be})";  // in \w, but not in [\w]

std::string escaped_for_pcre2(char32_t character) {
  return fmt::format("\\x{{{:x}}}", static_cast<uint32_t>(character));
}

std::string members_of_category(std::string_view name) {
  std::string members = fmt::format("\\p{{{}}}", name);
  for (const CharacterRange& range : kCategoriesSince14) {
    if (!range.category.starts_with(name)) continue;
    members += escaped_for_pcre2(range.first) + "-" + escaped_for_pcre2(range.last);
  }
  return members;
}

class RegexTranslator {
 public:
  explicit RegexTranslator(std::string_view expression) : text_(expression) {}

  TranslatedRegex translate() && {
    result_.pattern = read_alternatives(0);
    if (at_ < text_.size()) refuse("a stray )");
    for (const std::string& atom : atoms_) result_.alphabet += (result_.alphabet.empty() ? "" : "|") + atom;
    return std::move(result_);
  }

 private:
  struct Members {
    std::string inside;
    bool is_negated = false;
  };

  [[noreturn]] void refuse(std::string_view what) const {
    throw UnsupportedTokenizer("{} near byte {} of the pattern `{}`", what, at_, printable(text_));
  }

  bool sees(std::string_view start) const { return text_.substr(at_).starts_with(start); }

  bool eat(std::string_view start) {
    if (!sees(start)) return false;
    at_ += start.size();
    return true;
  }

  char32_t next() {
    if (at_ == text_.size()) refuse("a sudden end");
    return read_character(text_, at_);
  }

  std::string_view read_until_brace() {
    const size_t end = text_.find('}', at_);
    if (end == std::string_view::npos) refuse("an unclosed {");
    const std::string_view inside = text_.substr(at_, end - at_);
    at_ = end + 1;
    return inside;
  }

  std::string read_alternatives(size_t depth) {
    if (depth > kDeepestRegex) refuse("deep nesting");
    std::string out;
    while (at_ < text_.size() && !sees(")")) {
      if (eat("|")) {
        out += '|';
        last_caseless_ = 0;
        continue;
      }
      out += read_item(depth);
      out += read_repeat();
    }
    return out;
  }

  std::string read_item(size_t depth) {
    if (eat("(")) return read_group(depth);
    constexpr std::array<std::array<std::string_view, 2>, 5> kAnchors{{{"^", R"((?:\A|(?<=\n)(?!\z)))"},
                                                                       {"$", R"((?=\n|\z))"},
                                                                       {"\\A", "\\A"},
                                                                       {"\\z", "\\z"},
                                                                       {"\\Z", R"((?=\n?\z))"}}};
    for (const auto& [theirs, ours] : kAnchors) {
      if (!eat(theirs)) continue;
      result_.looks_around = true;
      return std::string(ours);
    }
    std::string atom = read_atom(depth);
    atoms_.insert(is_caseless_ ? "(?i:" + atom + ")" : atom);
    return atom;
  }

  std::string read_group(size_t depth) {
    std::string opening = "?:";
    if (sees("?")) {
      constexpr std::array<std::string_view, 7> kKinds{"?:", "?i:", "?>", "?=", "?!", "?<=", "?<!"};
      const auto* kind = std::ranges::find_if(kKinds, [&](std::string_view one) { return eat(one); });
      if (kind == kKinds.end()) refuse("the group (" + printable(text_.substr(at_, 3)));
      opening = *kind;
    }
    if (opening.ends_with('=') || opening.ends_with('!')) result_.looks_around = true;
    const bool was_caseless = is_caseless_;
    is_caseless_ = was_caseless || opening == "?i:";
    const std::string inside = read_alternatives(depth + 1);
    is_caseless_ = was_caseless;
    if (!eat(")")) refuse("an unclosed (");
    return "(" + opening + inside + ")";
  }

  // One that matches one character.
  std::string read_atom(size_t depth) {
    if (sees_repeat()) refuse("a repeat of a repeat, or of nothing");
    if (eat(".")) return "[^\\n]";
    std::optional<Members> members = eat("[") ? read_class(depth) : read_named_class(kLatin1Numbers);
    if (members) return (members->is_negated ? "[^" : "[") + members->inside + "]";
    const char32_t character = read_literal();
    if (is_caseless_) {
      // Oniguruma would also match these pairs with one character, such as a ligature.
      const char32_t small = character | 0x20;
      const bool folds = (last_caseless_ == 's' && (small == 's' || small == 't')) ||
                         (last_caseless_ == 'f' && (small == 'f' || small == 'i' || small == 'l'));
      if (folds) refuse("letters that have a ligature in (?i:)");
      last_caseless_ = small;
    }
    return escaped_for_pcre2(character);
  }

  bool sees_repeat() const { return sees("*") || sees("+") || sees("?") || sees("{"); }

  std::string read_repeat() {
    if (!sees_repeat()) return "";
    std::string repeat(1, text_[at_++]);
    if (repeat != "{") return eat("?") ? repeat + "?" : eat("+") ? repeat + "+" : repeat;
    const std::string bounds(read_until_brace());
    const auto commas = std::ranges::count(bounds, ',');
    if (bounds.find_first_not_of("0123456789,") != std::string::npos || commas > 1 ||
        commas == std::ssize(bounds))
      refuse("a { that starts no count");
    // Only a range can be lazy: after one count, ? is a second repeat, as + is after either.
    const bool is_lazy = commas == 1 && eat("?");
    return fmt::format("{{{}{}}}{}", bounds.starts_with(',') ? "0" : "", bounds, is_lazy ? "?" : "");
  }

  Members read_class(size_t depth) {
    if (depth > kDeepestRegex) refuse("deep nesting");
    Members members{.is_negated = eat("^")};
    if (members.is_negated && is_caseless_) refuse("a negated class in (?i:)");
    if (sees("]")) refuse("an empty class");
    while (!eat("]")) {
      if (sees("&&") || sees("[:")) refuse(fmt::format("{} in a class", text_.substr(at_, 2)));
      if (const std::optional<Members> inner = eat("[") ? read_class(depth + 1) : read_named_class("")) {
        if (inner->is_negated) refuse("a negated class within a class");
        if (sees("-") && !sees("-]")) refuse("a range from a class");
        members.inside += inner->inside;
        continue;
      }
      members.inside += escaped_for_pcre2(read_literal());
      if (sees("-]") || !eat("-")) continue;
      if (sees("[") || sees("&&")) refuse("a range to a class");
      members.inside += "-" + escaped_for_pcre2(read_literal());
    }
    return members;
  }

  std::optional<Members> read_named_class(std::string_view more_in_words) {
    if (!sees("\\") || at_ + 1 == text_.size()) return std::nullopt;
    const char letter = text_[at_ + 1];
    if (std::string_view("sSdDwWpP").find(letter) == std::string_view::npos) return std::nullopt;
    if (is_caseless_) refuse("a named class in (?i:)");
    at_ += 2;
    Members members{.is_negated = letter < 'a'};
    switch (letter | 0x20) {
      case 's': members.inside = kSpaceMembers; break;
      case 'd': members.inside = members_of_category("Nd"); break;
      case 'w':
        for (const char* name : {"L", "M", "Nd", "Nl", "Pc"}) members.inside += members_of_category(name);
        members.inside.append(kFramedLetters).append(more_in_words);
        break;
      default: members.inside = members_of_category(read_category_name());
    }
    return members;
  }

  // Not C or Cn, which would hold whatever PCRE2 does not know yet.
  std::string_view read_category_name() {
    constexpr std::string_view kNames =
        " L Lu Ll Lt Lm Lo M Mn Mc Me N Nd Nl No P Pc Pd Ps Pe Pi Pf Po S Sm Sc Sk So Z Zs Zl Zp Cc Cf Co ";
    if (!eat("{")) refuse("\\p without braces");
    const std::string_view name = read_until_brace();
    if (name.size() > 2 || kNames.find(fmt::format(" {} ", name)) == std::string_view::npos)
      refuse(fmt::format("the class \\p{{{}}}", printable(name)));
    return name;
  }

  char32_t read_literal() {
    const char32_t character = eat("\\") ? read_escape() : next();
    if (is_caseless_ && character >= 0x80) refuse("a character beyond ASCII in (?i:)");
    return character;
  }

  char32_t read_escape() {
    if (eat("x{")) return read_code(read_until_brace(), 0x10ffff);
    if (sees("x") || sees("u")) {
      const size_t digits = next() == 'x' ? 2 : 4;  // \xHH is a byte
      if (text_.size() - at_ < digits) refuse("a sudden end");
      at_ += digits;
      return read_code(text_.substr(at_ - digits, digits), digits == 2 ? 0x7f : 0xffff);
    }
    const char32_t character = next();
    if (const size_t place = std::u32string_view(U"tnvfr").find(character); place != std::string_view::npos)
      return '\t' + static_cast<char32_t>(place);
    const char32_t small = character | 0x20;
    if (('0' <= character && character <= '9') || ('a' <= small && small <= 'z'))
      refuse(fmt::format("the escape \\{}", static_cast<char>(character)));
    return character;
  }

  char32_t read_code(std::string_view digits, uint32_t most) const {
    uint32_t code = 0;
    const auto [rest, fault] = std::from_chars(digits.begin(), digits.end(), code, 16);
    if (fault != std::errc() || rest != digits.end() || code > most) refuse("the code " + printable(digits));
    return code;
  }

  std::string_view text_;
  size_t at_ = 0;
  bool is_caseless_ = false;
  char32_t last_caseless_ = 0;
  std::set<std::string> atoms_;
  TranslatedRegex result_;
};

}  // namespace

TranslatedRegex translate_regex(std::string_view expression) {
  return RegexTranslator(expression).translate();
}

}  // namespace kerf

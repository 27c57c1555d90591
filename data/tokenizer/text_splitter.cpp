#include "data/tokenizer/text_splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <array>

#include "core/error.h"

namespace kerf {
namespace {

// The insides of character classes. The `tokenizers` library knows Unicode 16 and PCRE2 10.42 only 14, so the
// letters and numbers that came in between are listed.
constexpr std::string_view kLetters =
    R"(\p{L}\x{1C89}-\x{1C8A}\x{A7CB}-\x{A7CD}\x{A7DA}-\x{A7DC}\x{105C0}-\x{105F3}\x{10D4A}-\x{10D65})"
    R"(\x{10D6F}-\x{10D85}\x{10EC2}-\x{10EC4}\x{1123F}-\x{11240}\x{11380}-\x{11389}\x{1138B}\x{1138E})"
    R"(\x{11390}-\x{113B5}\x{113B7}\x{113D1}\x{113D3}\x{11BC0}-\x{11BE0}\x{11F02}\x{11F04}-\x{11F10})"
    R"(\x{11F12}-\x{11F33}\x{1342F}\x{13441}-\x{13446}\x{13460}-\x{143FA}\x{16100}-\x{1611D})"
    R"(\x{16D40}-\x{16D6C}\x{18CFF}\x{1B132}\x{1B155}\x{1DF25}-\x{1DF2A}\x{1E030}-\x{1E06D})"
    R"(\x{1E4D0}-\x{1E4EB}\x{1E5D0}-\x{1E5ED}\x{1E5F0}\x{2B739}\x{2EBF0}-\x{2EE5D}\x{31350}-\x{323AF})";
constexpr std::string_view kNumbers =
    R"(\p{N}\x{10D40}-\x{10D49}\x{116D0}-\x{116E3}\x{11BF0}-\x{11BF9}\x{11F50}-\x{11F59}\x{16130}-\x{16139})"
    R"(\x{16D70}-\x{16D79}\x{1CCF0}-\x{1CCF9}\x{1D2C0}-\x{1D2D3}\x{1E4F0}-\x{1E4F9}\x{1E5F1}-\x{1E5FA})";
// Not \s, in which PCRE2 counts U+180E too.
constexpr std::string_view kSpaceClass = R"(\t-\r\x{85}\p{Z})";

std::string explain(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

PCRE2_SPTR units_of(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.data());
}

}  // namespace

struct TextSplitter::Compiled {
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code{nullptr, pcre2_code_free};
};

TextSplitter::TextSplitter(const std::string& pattern) {
  int fault = 0;
  PCRE2_SIZE offset = 0;
  const auto compiled = std::make_shared<Compiled>();
  compiled->code.reset(
      pcre2_compile(units_of(pattern), pattern.size(), PCRE2_UTF | PCRE2_UCP, &fault, &offset, nullptr));
  if (!compiled->code) throw InputError("the pattern {} fails at {}: {}", pattern, offset, explain(fault));
  pcre2_jit_compile(compiled->code.get(), PCRE2_JIT_COMPLETE);  // where this fails, matching is only slower
  compiled_ = compiled;
}

void TextSplitter::split(std::string_view text, const std::function<void(std::string_view)>& take) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  for (size_t done = 0; done < text.size();) {
    // PCRE2's own check of the encoding would read all the rest of the text for each word.
    const int outcome = pcre2_match(compiled_->code.get(), units_of(text), text.size(), done,
                                    PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
    if (outcome == PCRE2_ERROR_NOMATCH) return take(text.substr(done));
    if (outcome < 0) throw Error("cannot split text into words: {}", explain(outcome));
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(match.get());
    if (ends[0] > done) take(text.substr(done, ends[0] - done));
    take(text.substr(ends[0], ends[1] - ends[0]));
    done = ends[1];
  }
}

std::string gpt2_split_pattern() {
  return fmt::format("'(?:[stmd]|re|ve|ll)| ?[{0}]++| ?[{1}]++| ?[^{0}{1}{2}]++|[{2}]+(?![^{2}])|[{2}]++",
                     kLetters, kNumbers, kSpaceClass);
}

}  // namespace kerf

#include "data/tokenizer/steps/seam.h"

#include "core/unicode.h"

namespace kerf {

size_t find_last_seam(std::string_view bytes, const std::function<bool(Seam)>& is_safe) {
  constexpr char32_t kBroken = ~char32_t{0};
  Seam refused{kBroken, kBroken};  // spares the test within a run of one character
  char32_t after = kBroken;
  for (size_t end = bytes.size(); end > 0;) {
    const size_t start = character_before(bytes, end);
    const std::string_view unit = bytes.substr(start, end - start);
    const char32_t before =
        find_invalid_utf8(unit) == std::string_view::npos ? first_character(unit) : kBroken;
    if (before != kBroken && after != kBroken && (before != refused.before || after != refused.after)) {
      refused = {before, after};
      if (is_safe(refused)) return end;
    }
    after = before;
    end = start;
  }
  return 0;
}

}  // namespace kerf

#include "tests/fuzz/targets.h"

#include <algorithm>

#include "core/error.h"
#include "core/input_limits.h"
#include "core/unicode.h"

namespace kerf::fuzz {

std::optional<std::string> Target::refusal(std::string_view input, const fs::path& folder) const {
  try {
    attempt(input, folder);
    return std::nullopt;
  } catch (const InputError& fault) {
    std::string message = fault.what();
    const auto is_control = [](unsigned char byte) { return byte < ' ' && byte != '\n'; };
    ensure(message.size() < 3000 && find_invalid_utf8(message) == std::string::npos &&
               std::ranges::none_of(message, is_control),
           "a message is not fit to print: {}", printable(message));
    return message;
  }
}

fs::path put(const fs::path& path, std::string_view bytes) {
  File(path, File::Mode::replace).write(bytes);
  return path;
}

}  // namespace kerf::fuzz

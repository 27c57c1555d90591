#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/file.h"

// Guards for the files that are parsed whole, such as configs and headers.
namespace kerf {

// As read_file, but a file or a pipe that has `limit` bytes or more is an InputError. `kind` is what it was
// taken for, as in "a config".
std::string read_file_under(const fs::path& path, int64_t limit, std::string_view kind);

// JSON's libraries copy, compare and print by recursion, so this comes before them. It needs no valid JSON.
// The InputError leaves the file for the caller to name.
inline constexpr int kMostNesting = 64;
void check_json_nesting(std::string_view json);

// A user's text, or a library's words about it, fit for a message: one line of UTF-8, with \xNN for control
// and stray bytes. Of a longer text than `most` bytes, the middle is left out.
std::string printable(std::string_view text, size_t most = 500);
// The same for a whole message, whose line ends stay.
std::string printable_lines(std::string_view text);

}  // namespace kerf

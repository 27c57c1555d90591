#pragma once

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <string>

#include "core/input_limits.h"

// What the page's scripts are given.
namespace kerf {

using PageJson = nlohmann::json;

// To six digits, which keeps the page small. One that is not finite is written as null.
inline PageJson page_number(double value) {
  return std::strtod(fmt::format("{:.6g}", value).c_str(), nullptr);
}

// A user's text, which may hold any bytes.
inline std::string page_text(std::string_view text) {
  return printable(text, 4096);
}

}  // namespace kerf

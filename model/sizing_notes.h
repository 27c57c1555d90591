#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "model/spec.h"

namespace kerf {

// What is unusual about the shape that a config got: a count that is off, and ratios that few models have.
std::vector<std::string> sizing_notes(const proto::ModelConfig& asked, const ModelSpec& model);

// By more than rounding to whole layers usually does.
inline bool misses_aspect_ratio(double got, double asked) {
  return std::max(got / asked, asked / got) > 1.15;
}

}  // namespace kerf

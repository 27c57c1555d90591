#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tests/support/problem.h"

namespace kerf::test {

// As are_close, for gradients. A sum's rounding error follows the size of its terms, not of its result, and
// some gradients cancel to zero: a key's bias without RoPE, or a scalar gain before another norm. So a bias
// is measured against its site's weight too, whose gradient has the same terms times inputs of about 1; and a
// scalar gain, whose terms are those of every weight that it scales, against the whole model.
inline testing::AssertionResult are_same_gradients(const Tensors& got, const Tensors& wanted,
                                                   double tolerance) {
  if (wanted.empty() || got.size() != wanted.size())
    return testing::AssertionFailure() << "different tensors";
  std::map<std::string, double> largest;
  double largest_of_all = 0;
  for (const auto& [name, values] : wanted) {
    for (const double value : values) largest[name] = std::max(largest[name], std::abs(value));
    largest_of_all = std::max(largest_of_all, largest[name]);
  }
  std::string worst;
  for (const auto& [name, values] : wanted) {
    const std::vector<double>& others = got.at(name);
    if (others.size() != values.size()) return testing::AssertionFailure() << name << " has another size";
    const std::string site = name.substr(0, name.rfind('.'));
    // The bias of the keys' norm cancels too, and may have no gain beside it. The queries' has like terms.
    const std::string peer =
        name.ends_with("k_norm.bias") ? site.substr(0, site.rfind('.')) + ".q_norm.bias" : site + ".weight";
    const double scale = values.size() == 1 ? largest_of_all : std::max(largest[name], largest[peer]);
    for (size_t i = 0; i < values.size(); ++i) {
      const double miss = std::abs(others[i] - values[i]);
      if (miss <= tolerance * scale) continue;
      tolerance = miss / scale;  // from here on, only a worse element is of interest
      worst = fmt::format("{}[{}] is {}, not {}: off by {:.1e} of its scale", name, i, others[i], values[i],
                          tolerance);
    }
  }
  return worst.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << worst;
}

}  // namespace kerf::test

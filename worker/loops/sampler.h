#pragma once

#include <cstdint>
#include <span>

namespace kerf {

// How the next token is chosen. The limits apply in this order, as they do in transformers.
struct Sampling {
  double temperature = 1;  // 0: always the likeliest, and the lowest id among equals
  int top_k = 0;           // only this many of the likeliest; 0: all
  double top_p = 1;        // only the fewest of the likeliest that have this much of the probability
  int64_t seed = 0;
};

// A function of the logits, the settings and `draw`, which counts the tokens chosen so far. Throws an Error
// if the logits are not finite.
int32_t sample(std::span<const float> logits, const Sampling& sampling, int64_t draw);

}  // namespace kerf

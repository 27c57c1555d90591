#include "model/position_tables.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "proto/fields.h"

namespace kerf {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// How much of the scaling a pair takes, from 0 to 1.
double share_of_scaling(const proto::RopeConfig& rope, int64_t pair, double frequency) {
  if (rope.scaling() == proto::ROPE_SCALING_NONE || rope.scaling() == proto::ROPE_SCALING_LONGROPE) return 0;
  if (rope.scaling() == proto::ROPE_SCALING_LINEAR) return 1;
  if (rope.scaling() == proto::ROPE_SCALING_LLAMA3) {  // a ramp along the number of turns
    const double turns = rope.original_positions() * frequency / kTurn;
    if (turns <= rope.slow_turns()) return 1;
    return std::max(0.0, (rope.fast_turns() - turns) / (rope.fast_turns() - rope.slow_turns()));
  }
  // YaRN's is along the pairs.
  const auto pair_that_makes = [&](double turns) {
    return rope.dims() * std::log(rope.original_positions() / (turns * kTurn)) / (2 * std::log(rope.base()));
  };
  const double fast = pair_that_makes(rope.fast_turns());
  const double slow = pair_that_makes(rope.slow_turns());
  const double first = std::max(0.0, rope.truncate() ? std::floor(fast) : fast);
  const double last = std::min(rope.dims() - 1.0, rope.truncate() ? std::ceil(slow) : slow);
  return std::clamp((static_cast<double>(pair) - first) / (first == last ? 1e-3 : last - first), 0.0, 1.0);
}

// A table whose element (row, column) is value(row, column).
template <class Function>
ValueId table(Graph& graph, const std::string& name, int64_t rows, int64_t cols, const Function& value,
              DType dtype = DType::float32) {
  const auto fill = [=](std::span<float> out) {
    for (int64_t i = 0; i < rows * cols; ++i) out[i] = static_cast<float>(value(i / cols, i % cols));
  };
  return graph.constant(name, rows, cols, fill, dtype);
}

double ratio(int64_t a, int64_t b) {
  return static_cast<double>(a) / static_cast<double>(b);
}

}  // namespace

ValueId rope_angles(Graph& graph, int64_t positions, const proto::RopeConfig& rope) {
  const int64_t pairs = rope.dims() / 2;
  const auto& own_factors =
      positions > rope.original_positions() ? rope.long_factors() : rope.short_factors();
  std::vector<double> frequencies(pairs);
  for (int64_t pair = 0; pair < pairs; ++pair) {
    const double plain = std::pow(rope.base(), -ratio(pair, pairs));
    const double share = share_of_scaling(rope, pair, plain);
    frequencies[pair] = share > 0 ? std::lerp(plain, plain / rope.factor(), share) : plain;
    if (!own_factors.empty()) frequencies[pair] /= own_factors[static_cast<int>(pair)];
  }
  const double amplitude = rope.has_amplitude() ? rope.amplitude() : 1;
  return table(graph, "rope_angles(" + proto::one_line(rope) + ")", positions, 2 * pairs,
               [=](int64_t position, int64_t col) {
                 const double angle = static_cast<double>(position) * frequencies[col % pairs];
                 return amplitude * (col < pairs ? std::cos(angle) : std::sin(angle));
               });
}

ValueId sinusoids(Graph& graph, int64_t positions, int64_t width) {
  const auto wave = [=](int64_t position, int64_t col) {
    const double angle = static_cast<double>(position) * std::pow(10000.0, -ratio(col - col % 2, width));
    return col % 2 == 0 ? std::sin(angle) : std::cos(angle);
  };
  return table(graph, "sinusoids", positions, width, wave, graph.compute());
}

// For n heads, a power of two, 2^(-8 i / n) with i from 1. Further heads take the slopes that lie between
// those.
ValueId alibi_slopes(Graph& graph, int64_t heads, Range held) {
  const auto first_set = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(heads)));
  return table(graph, "alibi_slopes", held.size(), 1, [=](int64_t row, int64_t /*col*/) {
    const int64_t head = held.begin + row;
    return std::exp2(-4 * ratio(head < first_set ? 2 * (head + 1) : 2 * (head - first_set) + 1, first_set));
  });
}

ValueId clipped_distances(Graph& graph, int64_t most) {
  return table(graph, "clipped_distances", most + 1, 1,
               [](int64_t distance, int64_t /*col*/) { return distance; });
}

ValueId logarithmic_buckets(Graph& graph, int64_t buckets, int64_t most) {
  const int64_t exact = buckets / 2;
  return table(graph, "logarithmic_buckets", most + 1, 1, [=](int64_t distance, int64_t /*col*/) {
    if (distance < exact) return distance;
    const double way = std::log(ratio(distance, exact)) / std::log(ratio(most, exact));
    // The nudge keeps a distance that lies exactly on an edge from rounding into the bucket below.
    return std::min(buckets - 1,
                    exact + static_cast<int64_t>(way * static_cast<double>(buckets - exact) + 1e-9));
  });
}

}  // namespace kerf

#include "worker/loops/sampler.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/error.h"
#include "core/random.h"

namespace kerf {
namespace {

struct Candidate {
  double weight;
  int32_t id;
};

bool is_likelier(const Candidate& a, const Candidate& b) {
  return a.weight > b.weight || (a.weight == b.weight && a.id < b.id);
}

double total_weight(const std::vector<Candidate>& candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

// The first at which the weights so far reach `goal`; or the last, if rounding keeps them short of it.
size_t first_to_reach(const std::vector<Candidate>& candidates, double goal) {
  size_t index = 0;
  while (index + 1 < candidates.size() && (goal -= candidates[index].weight) > 0) ++index;
  return index;
}

}  // namespace

int32_t sample(std::span<const float> logits, const Sampling& sampling, int64_t draw) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    throw Error("the model's logits are not finite; its weights may be damaged");
  }
  const auto best = std::ranges::max_element(logits);
  if (sampling.temperature == 0) return static_cast<int32_t>(best - logits.begin());

  std::vector<Candidate> candidates;
  for (int32_t id = 0; id < std::ssize(logits); ++id) {
    const double weight = std::exp((logits[id] - *best) / sampling.temperature);
    if (weight > 0) candidates.push_back({weight, id});
  }
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(candidates)) {
    std::ranges::partial_sort(candidates, candidates.begin() + sampling.top_k, is_likelier);
    candidates.resize(sampling.top_k);
  }
  if (sampling.top_p < 1) {
    // Those below this have less than 1 - top_p between them, so they need not be sorted.
    const double total = total_weight(candidates);
    const double least = std::min(1.0, (1 - sampling.top_p) * total / static_cast<double>(candidates.size()));
    std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < least; });
    std::ranges::sort(candidates, is_likelier);
    candidates.resize(first_to_reach(candidates, sampling.top_p * total) + 1);
  }
  const double uniform = static_cast<double>(Random(sampling.seed, "sampling").bits(draw) >> 11) * 0x1p-53;
  return candidates[first_to_reach(candidates, uniform * total_weight(candidates))].id;
}

}  // namespace kerf

#include <omp.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include "model/graph/cpu_workspace.h"
#include "worker/kernels/cpu/kernels.h"
#include "worker/kernels/cpu/row.h"

// A token has few experts beside its width, so these are plain loops.
namespace kerf::cpu {
namespace {

constexpr float kRuledOut = -std::numeric_limits<float>::infinity();

std::span<float> row_of(const Tensor& tensor, int64_t row) {
  return {tensor.row(row), static_cast<size_t>(tensor.cols)};
}

float sum_in_order(std::span<const float> terms) {
  return std::accumulate(terms.begin(), terms.end(), 0.0F);
}

std::span<float> scratch_of_thread(const Call& call, size_t count) {
  return {call.workspace + omp_get_thread_num() * kMatmulThreadFloats, count};
}

void turn_into_scores(std::span<float> logits, bool is_sigmoid) {
  const float peak = std::ranges::max(logits);
  for (float& value : logits) value = is_sigmoid ? 1 / (1 + std::exp(-value)) : std::exp(value - peak);
  if (is_sigmoid) return;
  const float total = sum_in_order(logits);
  for (float& value : logits) value /= total;
}

void rule_out_groups(std::span<float> keys, std::span<float> group_scores, const RouterKind& kind) {
  const size_t size = keys.size() / kind.groups;
  for (int64_t group = 0; group < kind.groups; ++group) {
    float best = kRuledOut;
    float second = kRuledOut;
    for (const float key : keys.subspan(group * size, size)) {
      second = std::max(second, std::min(best, key));
      best = std::max(best, key);
    }
    group_scores[group] =
        std::max(kind.adds_two_best ? best + second : best, std::numeric_limits<float>::lowest());
  }
  for (int64_t kept = 0; kept < kind.groups_per_token; ++kept)
    *std::ranges::max_element(group_scores) = kRuledOut;
  for (int64_t group = 0; group < kind.groups; ++group) {
    if (group_scores[group] != kRuledOut) std::ranges::fill(keys.subspan(group * size, size), kRuledOut);
  }
}

void route_token(const RouteTokens& op, const Call& call, int64_t token, std::span<float> chosen,
                 std::span<float> weights) {
  const RouterKind& kind = op.kind;
  const float* logits = call[op.logits].row(token);
  const float* bias = call[op.bias].row(0);
  const float* choice_bias = call[op.choice_bias].row(0);
  const std::span<float> scores = row_of(call[op.scores], token);
  for (size_t expert = 0; expert < scores.size(); ++expert)
    scores[expert] = logits[expert] + (bias != nullptr ? bias[expert] : 0);
  turn_into_scores(scores, kind.is_sigmoid);

  // A score that is not a number can still be chosen, and so reaches the loss.
  const std::span<float> scratch = scratch_of_thread(call, scores.size() + kind.groups);
  const std::span<float> keys = scratch.first(scores.size());
  for (size_t expert = 0; expert < keys.size(); ++expert)
    keys[expert] = std::fmax(scores[expert] + (choice_bias != nullptr ? choice_bias[expert] : 0),
                             std::numeric_limits<float>::lowest());
  if (kind.groups > 1) rule_out_groups(keys, scratch.last(kind.groups), kind);
  for (size_t index = 0; index < chosen.size(); ++index) {
    const auto best = std::ranges::max_element(keys);
    *best = kRuledOut;
    chosen[index] = static_cast<float>(best - keys.begin());
    weights[index] = scores[best - keys.begin()];
  }
  const float total = kind.renormalizes ? sum_in_order(weights) + kLeastScoreSum : 1;
  for (float& weight : weights) weight = weight / total * kind.scale;
}

void add_balance_term(const RouteTokens& op, float sequence_weight, std::span<const float> counts,
                      std::span<const float> scores, std::span<float> d_scores) {
  const float choices = sum_in_order(counts);
  const float total = sum_in_order(scores) + kLeastScoreSum;
  const float factor = op.balance * sequence_weight *
                       static_cast<float>(std::ssize(scores) * op.kind.per_token) / choices / choices / total;
  const float mean = std::inner_product(counts.begin(), counts.end(), scores.begin(), 0.0F) / total;
  for (size_t expert = 0; expert < scores.size(); ++expert)
    d_scores[expert] += factor * (counts[expert] - mean);
}

void route_token_back(const RouteTokensGrad& op, const Call& call, int64_t token, float sequence_weight) {
  const RouterKind& kind = op.forward.kind;
  const std::span<const float> scores = row_of(call[op.forward.scores], token);
  const std::span<const float> routes = row_of(call[op.forward.routes], token);
  const std::span<const float> d_weights = row_of(call[op.d_weights], token);
  const auto expert_of = [&](int64_t index) { return static_cast<size_t>(routes[index]); };
  float total = 1;
  float through_total = 0;
  if (kind.renormalizes) {
    total = kLeastScoreSum;
    for (int64_t index = 0; index < kind.per_token; ++index) total += scores[expert_of(index)];
    through_total =
        std::inner_product(d_weights.begin(), d_weights.end(), routes.begin() + kind.per_token, 0.0F);
  }
  const std::span<float> d_scores = scratch_of_thread(call, scores.size());
  std::ranges::fill(d_scores, 0.0F);
  for (int64_t index = 0; index < kind.per_token; ++index)
    d_scores[expert_of(index)] = (kind.scale * d_weights[index] - through_total) / total;
  if (op.counts != kNoValue)
    add_balance_term(op.forward, sequence_weight, row_of(call[op.counts], token / op.forward.seq_len), scores,
                     d_scores);

  const float mean = std::inner_product(scores.begin(), scores.end(), d_scores.begin(), 0.0F);
  const Row d_logits = Row::of(call[op.d_logits], token);
  for (int64_t expert = 0; expert < std::ssize(scores); ++expert)
    d_logits.set(expert, scores[expert] * (kind.is_sigmoid ? d_scores[expert] * (1 - scores[expert])
                                                           : d_scores[expert] - mean));
}

}  // namespace

void run(const RouteTokens& op, const Call& call) {
  const Tensor routes = call[op.routes];
  const Tensor sequence_weights = call[op.sequence_weights];
#pragma omp parallel for if (sequence_weights.rows > 1)
  for (int64_t token = 0; token < routes.rows; ++token) {
    const std::span<float> chosen = row_of(routes, token).first(op.kind.per_token);
    const std::span<float> weights = row_of(routes, token).last(op.kind.per_token);
    std::ranges::fill(chosen, -1.0F);
    std::ranges::fill(weights, 0.0F);
    if (token < sequence_weights.rows && *sequence_weights.row(token) != 0)
      route_token(op, call, token, chosen, weights);
  }
}

void run(const CountChoices& op, const Call& call) {
  const Tensor routes = call[op.routes];
  const Tensor counts = call[op.counts];
  std::fill_n(counts.row(0), counts.size(), 0.0F);
  for (int64_t token = 0; token < counts.rows * op.seq_len; ++token) {
    for (const float expert : row_of(routes, token).first(routes.cols / 2)) {
      if (expert >= 0) ++counts.row(token / op.seq_len)[static_cast<int64_t>(expert)];
    }
  }
}

void run(const RouteTokensGrad& op, const Call& call) {
  const Tensor d_logits = call[op.d_logits];
#pragma omp parallel for
  for (int64_t token = 0; token < d_logits.rows; ++token) {
    if (const float weight = *call[op.forward.sequence_weights].row(token); weight != 0) {
      route_token_back(op, call, token, weight);
    } else {
      for (int64_t expert = 0; expert < d_logits.cols; ++expert) Row::of(d_logits, token).set(expert, 0);
    }
  }
}

// A counting sort. Each expert's next slot moves up through its own, and so ends as the next one's first.
void run(const SortChoices& op, const Call& call) {
  const SlotTable table = SlotTable::of(op.slots, call);
  const auto for_own_choices = [&](const auto& body) {
    for (int64_t token = 0; token < call[op.slots.routes].rows; ++token) {
      for (int64_t index = 0; index < table.per_token; ++index) {
        if (const SlotTable::Choice choice = table.choice(token, index); table.is_own(choice)) body(choice);
      }
    }
  };
  const std::span<int32_t> next(table.starts + 1, table.experts.size());
  std::fill_n(table.starts, next.size() + 1, 0);
  for_own_choices([&](const SlotTable::Choice& choice) { ++next[choice.expert]; });
  int32_t slots = 0;
  for (int32_t& count : next) count = std::exchange(slots, slots + count);
  for_own_choices([&](const SlotTable::Choice& choice) { table.place(choice, next[choice.expert]++); });
}

}  // namespace kerf::cpu

#include <numeric>

#include "tests/support/reference_memory.h"

namespace kerf::test {
namespace {

// Places in `keys`, from the highest key down, and the lower place first among equals.
std::vector<int64_t> ranked(const std::vector<double>& keys) {
  std::vector<int64_t> places(keys.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::stable_sort(places, std::greater{}, [&](int64_t place) { return keys[place]; });
  return places;
}

std::vector<int64_t> experts_chosen(const RouterKind& kind, const std::vector<double>& keys) {
  const int64_t size = std::ssize(keys) / kind.groups;
  std::vector<double> group_scores;
  for (auto first = keys.begin(); first != keys.end(); first += size) {
    const std::vector<int64_t> best = ranked({first, first + size});
    group_scores.push_back(first[best[0]] + (kind.adds_two_best ? first[best[1]] : 0));
  }
  std::vector<int64_t> groups = ranked(group_scores);
  groups.resize(kind.groups_per_token);
  std::vector<int64_t> experts = ranked(keys);
  std::erase_if(experts, [&](int64_t expert) { return std::ranges::count(groups, expert / size) == 0; });
  experts.resize(kind.per_token);
  return experts;
}

double row_sum(const Matrix& matrix, int64_t row) {
  return sum(matrix.cols, [&](int64_t col) { return matrix(row, col); });
}

// Adds the choices of a sequence's tokens.
void count_sequence(const Matrix& routes, Range tokens, double* counts) {
  for (int64_t t = tokens.begin; t < tokens.end; ++t) {
    for (int64_t index = 0; index < routes.cols / 2 && routes(t) >= 0; ++index)
      ++counts[routes.whole(t, index)];
  }
}

// The balance loss is the sum over tokens and experts of this times the expert's share of the token's scores.
double balance_factor(ReferenceMemory& at, const RouteTokens& op, int64_t t, const Matrix& counts,
                      int64_t expert) {
  const double choices = row_sum(counts, 0), tokens = choices / static_cast<double>(op.kind.per_token);
  return op.balance * at(op.sequence_weights).from_bits(t) * static_cast<double>(counts.cols) *
         counts(0, expert) / choices / tokens;
}

double balance_loss(ReferenceMemory& at, const RouteTokens& op) {
  const Matrix scores = at(op.scores), routes = at(op.routes);
  return sum(scores.rows, [&](int64_t t) {
    if (routes(t) < 0) return 0.0;
    std::vector<double> counts(scores.cols);
    count_sequence(routes, block(scores.rows, op.seq_len, t / op.seq_len), counts.data());
    return sum(scores.cols, [&](int64_t expert) {
      return balance_factor(at, op, t, {counts.data(), 1, scores.cols}, expert) * scores(t, expert) /
             row_sum(scores, t);
    });
  });
}

}  // namespace

double apply_router(ReferenceMemory& at, const RouteTokens& op) {
  const Matrix logits = at(op.logits), scores = at(op.scores), routes = at(op.routes);
  const RouterKind& kind = op.kind;
  routes.each([&](int64_t t, int64_t i) { routes(t, i) = i < kind.per_token ? -1 : 0; });
  for (int64_t t = 0; t < logits.rows; ++t) {
    if (at(op.sequence_weights).from_bits(t) == 0) continue;
    const auto logit = [&](int64_t expert) { return logits(t, expert) + at(op.bias).element(expert, 0); };
    const double lse = log_sum_exp(logits.cols, logit);
    std::vector<double> keys(logits.cols);
    for (int64_t expert = 0; expert < logits.cols; ++expert) {
      scores(t, expert) =
          kind.is_sigmoid ? 1 / (1 + std::exp(-logit(expert))) : std::exp(logit(expert) - lse);
      keys[expert] = scores(t, expert) + at(op.choice_bias).element(expert, 0);
    }
    const std::vector<int64_t> chosen = experts_chosen(kind, keys);
    const double total =
        kind.renormalizes ? sum(kind.per_token, [&](int64_t i) { return scores(t, chosen[i]); }) : 1;
    for (int64_t i = 0; i < kind.per_token; ++i) {
      routes(t, i) = static_cast<double>(chosen[i]);
      routes(t, kind.per_token + i) = kind.scale * scores(t, chosen[i]) / total;
    }
  }
  return balance_loss(at, op);
}

void apply_router(ReferenceMemory& at, const CountChoices& op) {
  const Matrix counts = at(op.counts);
  for (int64_t row = 0; row < counts.rows; ++row)
    count_sequence(at(op.routes), Range{row, row + 1}.scaled(op.seq_len), &counts(row));
}

void apply_router(ReferenceMemory& at, const RouteTokensGrad& op) {
  const Matrix scores = at(op.forward.scores), routes = at(op.forward.routes), counts = at(op.counts);
  const Matrix d_weights = at(op.d_weights), d_logits = at(op.d_logits);
  const RouterKind& kind = op.forward.kind;
  for (int64_t t = 0; t < d_logits.rows; ++t) {
    if (routes(t) < 0) continue;
    std::vector<double> d_scores(scores.cols);
    const auto chosen = [&](int64_t i) { return scores(t, routes.whole(t, i)); };
    const double total = kind.renormalizes ? sum(kind.per_token, chosen) : 1;
    for (int64_t i = 0; i < kind.per_token; ++i) {
      const double d_share = kind.scale * d_weights(t, i);
      d_scores[routes.whole(t, i)] += d_share / total;
      for (int64_t j = 0; kind.renormalizes && j < kind.per_token; ++j)
        d_scores[routes.whole(t, j)] -= d_share * chosen(i) / total / total;
    }
    const double all = row_sum(scores, t);
    for (int64_t expert = 0; counts && expert < scores.cols; ++expert) {
      const double d_share =
          balance_factor(at, op.forward, t, {&counts(t / op.forward.seq_len), 1, counts.cols}, expert);
      d_scores[expert] += d_share / all;
      for (double& d_score : d_scores) d_score -= d_share * scores(t, expert) / all / all;
    }
    const double mean = sum(scores.cols, [&](int64_t e) { return d_scores[e] * scores(t, e); });
    for (int64_t e = 0; e < scores.cols; ++e)
      d_logits(t, e) = scores(t, e) * (d_scores[e] - (kind.is_sigmoid ? d_scores[e] * scores(t, e) : mean));
  }
}

}  // namespace kerf::test

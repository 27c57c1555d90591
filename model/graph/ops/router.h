#pragma once

#include <string_view>

#include "model/graph/value.h"

namespace kerf {

inline constexpr int64_t kMostExpertsPerToken = 256;  // as in the schema
// It keeps a sum of scores from being zero.
inline constexpr float kLeastScoreSum = 1e-20F;

struct RouterKind {
  int64_t per_token = 1;
  bool is_sigmoid = false;  // or softmax
  bool renormalizes = false;
  float scale = 1;
  int64_t groups = 1;
  int64_t groups_per_token = 1;
  bool adds_two_best = false;  // for a group's score, which is otherwise its best expert's
};

// Chooses each token's experts: those with the highest score plus choice bias within its best groups, the
// lower number winning a tie. A weight is scale * score, over the sum of the chosen scores if the kind
// renormalizes. Padding, and rows past the micro-batch's end, choose -1 with a weight of 0.
struct RouteTokens {
  static constexpr std::string_view kName = "route_tokens";
  ValueId logits;             // [tokens, experts], float32
  ValueId bias, choice_bias;  // [experts, 1], or kNoValue
  ValueId sequence_weights;   // [tokens, 1]: see BatchColumns
  ValueId scores;             // as the logits
  ValueId routes;  // [at least the tokens, 2 per_token], float32: the experts, best first, then their weights
  RouterKind kind;
  // The gradient gains this times each sequence's weight and imbalance. A sequence has so many rows here.
  float balance = 0;
  int64_t seq_len = 1;

  Operands operands() const {
    return {{logits},
            {bias},
            {choice_bias},
            {sequence_weights},
            {scores, Access::write, logits},
            {routes, Access::write}};
  }
};

struct CountChoices {
  static constexpr std::string_view kName = "count_choices";
  ValueId routes;
  ValueId counts;  // [sequences, experts], float32
  int64_t seq_len;

  Operands operands() const { return {{routes}, {counts, Access::write}}; }
};

// A sequence's imbalance is experts * sum_e f_e P_e, where f_e is e's share of its choices, and P_e the mean
// over its tokens of e's share of the scores. The counts are of whole sequences, and have no gradient.
struct RouteTokensGrad {
  static constexpr std::string_view kName = "route_tokens_grad";
  RouteTokens forward;
  ValueId counts;     // or kNoValue, with no balance loss
  ValueId d_weights;  // [as the routes, per_token], float32
  ValueId d_logits;   // in the compute type

  Operands operands() const {
    return {{forward.scores}, {forward.routes}, {forward.sequence_weights},
            {counts},         {d_weights},      {d_logits, Access::write}};
  }
};

struct Router {
  ValueId weight;  // [experts, width], shared
  ValueId bias = kNoValue;
  ValueId choice_bias = kNoValue;
  RouterKind kind;
  int64_t rows = 0;  // of the routes: the most tokens that any expert rank has
  int64_t seq_len = 1;
  int context_ranks = 1;
  float balance = 0;         // the same on all tensor ranks
  ValueId loads = kNoValue;  // [1, experts], which tensor rank 0 adds the choices to
};

struct Routes {
  ValueId table;    // as RouteTokens writes it
  ValueId weights;  // its second half, which takes a gradient
};

// Every tensor rank routes all of the shared x, and gets a term of the gradients.
Routes route(Graph& graph, ValueId x, const Router& router);

}  // namespace kerf

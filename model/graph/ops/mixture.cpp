#include "model/graph/ops/mixture.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/error.h"
#include "model/graph/gradients.h"

namespace kerf {
namespace {

// An empty round still launches its kernels, so past this many they grow larger instead.
constexpr int64_t kMostLaterRounds = 7;

// The experts' work on some tokens, all of which are at hand.
class Rounds {
 public:
  Rounds(Graph& graph, ValueId routes, const Experts& experts)
      : experts_(experts), width_(graph[experts.in].cols) {
    const int64_t tokens = graph[routes].rows.size();
    const int64_t chosen = graph[routes].cols / 2;
    const Range own = experts.rank.of(experts.count);
    const auto usual_slots = [&](int64_t held) {
      return static_cast<double>(tokens * chosen * held) / static_cast<double>(experts.count);
    };
    // All ranks have the rounds of the one with the most experts, and so the same nodes.
    const int64_t most_held = ceil_div(experts.count, experts.rank.count);
    const int64_t most = tokens * std::min(chosen, most_held);
    // A leaf may not be cut between rounds.
    const int64_t kept =
        graph.is_exact()
            ? most
            : std::min(most, static_cast<int64_t>(std::ceil(experts.headroom * usual_slots(most_held))));
    Slots slots{routes,
                graph.buffer("first_slots", own.size() + 1, 1, DType::int32),
                graph.buffer("choices_in_slots", most, 1, DType::int32),
                graph.buffer("slots_of_choices", tokens, chosen, DType::int32),
                own,
                {0, kept},
                usual_slots(own.size())};
    graph.emit(SortChoices{slots});
    const int64_t later = std::max(kept, ceil_div(most - kept, kMostLaterRounds));
    for (; !slots.round.empty(); slots.round = {slots.round.end, std::min(most, slots.round.end + later)}) {
      rounds_.push_back(slots);
      slots.expected_rows = 0;
    }
    // An equal share would depend on the layout.
    const TensorRank rank = graph.tensor_rank();
    bias_share_ = graph.is_exact() ? static_cast<float>(rank.index == 0) : 1 / static_cast<float>(rank.count);
  }

  void forward(Graph& graph, ValueId x, ValueId y) {
    for (const Slots& slots : rounds_) {
      const bool is_first = slots.round.begin == 0;
      const ValueId inner = multiply(graph, slots, dispatch(graph, slots, x), experts_.in);
      if (is_first) kept_ = inner;
      const ActivateSlots activation = activation_of(graph, slots, inner);
      graph.emit(activation);
      graph.emit(Combine{slots, multiply(graph, slots, activation.y, experts_.down), y, !is_first,
                         experts_.down_bias, bias_share_});
    }
  }

  // `dx` may be kNoValue. `has_inputs` is called once that and d_weights are complete, and the first round's
  // matrix gradients come after it.
  void backward(Graph& graph, ValueId x, ValueId dy, ValueId dx, ValueId d_weights,
                const std::function<void()>& has_inputs) const {
    graph.emit(sum_of(graph, kNoValue, kNoValue, d_weights));
    const Round first = input_grads(graph, rounds_.front(), kept_, dy, dx, d_weights);
    for (const Slots& slots : std::span(rounds_).subspan(1)) {
      const ValueId inputs = dispatch(graph, slots, x);
      weight_grads(graph,
                   input_grads(graph, slots, multiply(graph, slots, inputs, experts_.in), dy, dx, d_weights),
                   [&] { return inputs; });
    }
    has_inputs();
    weight_grads(graph, first, [&] { return dispatch(graph, first.slots, x); });
  }

 private:
  // What the gradients of a round's parameters come from.
  struct Round {
    Slots slots;
    ValueId d_outputs, activated, d_inner;
  };

  static ValueId rows_for(Graph& graph, const Slots& slots, const char* name, int64_t cols,
                          bool is_wide = false) {
    return graph.buffer(name, slots.round.size(), cols, is_wide ? DType::float64 : graph.compute());
  }

  // Of a matmul that sums along that side of the weight.
  static Leaves leaves_along(const Graph& graph, const Slots& slots, ValueId weight, Placement side) {
    return graph.is_exact() && graph[weight].placement == side
               ? leaves_of(graph, weight, slots.experts.size())
               : Leaves();
  }

  ValueId dispatch(Graph& graph, const Slots& slots, ValueId x) const {
    const ValueId y = rows_for(graph, slots, "dispatched", width_);
    graph.emit(Dispatch{slots, x, y});
    return y;
  }

  static ValueId multiply(Graph& graph, const Slots& slots, ValueId x, ValueId weight) {
    const Leaves leaves = leaves_along(graph, slots, weight, Placement::split_columns);
    const ValueId y = rows_for(graph, slots, "by_expert", graph[weight].rows.size() / slots.experts.size(),
                               !leaves.empty());
    graph.emit(GroupedMatmul{slots, GroupedMatmul::Writes::y, x, weight, y, false, leaves});
    return y;
  }

  static ValueId multiply_back(Graph& graph, const Slots& slots, ValueId dy, ValueId weight) {
    const Leaves leaves = leaves_along(graph, slots, weight, Placement::split_rows);
    const ValueId dx = rows_for(graph, slots, "d_by_expert", graph[weight].cols, !leaves.empty());
    graph.emit(GroupedMatmul{slots, GroupedMatmul::Writes::x, dx, weight, dy, false, leaves});
    return dx;
  }

  ActivateSlots activation_of(Graph& graph, const Slots& slots, ValueId inner) const {
    return {slots, inner, experts_.in_bias, rows_for(graph, slots, "activated", graph[experts_.down].cols),
            experts_.activation};
  }

  Round input_grads(Graph& graph, const Slots& slots, ValueId inner, ValueId dy, ValueId dx,
                    ValueId d_weights) const {
    const ValueId d_outputs = dispatch(graph, slots, dy);
    const ActivateSlotsGrad grad{activation_of(graph, slots, inner),
                                 multiply_back(graph, slots, d_outputs, experts_.down),
                                 rows_for(graph, slots, "d_inner", graph[inner].cols), d_weights};
    graph.emit(grad);
    if (experts_.down_bias != kNoValue)
      graph.emit(BiasDots{slots, d_outputs, experts_.down_bias, d_weights, bias_share_});
    if (dx != kNoValue)
      graph.emit(
          Combine{slots, multiply_back(graph, slots, grad.dx, experts_.in), dx, slots.round.begin > 0});
    return {slots, d_outputs, grad.forward.y, grad.dx};
  }

  // Spread experts' are never deferred: they hide an all-to-all, and later rounds' would all have to be kept.
  void weight_grads(Graph& graph, const Round& round, const std::function<ValueId()>& inputs) const {
    const Slots& slots = round.slots;
    const bool may_be_deferred = rounds_.size() == 1 && experts_.rank.count == 1;
    if (const ValueId total = graph.gradient_of_parameter(experts_.down_bias); total != kNoValue)
      graph.emit(SumSlots{slots, round.d_outputs, total, true, bias_share_});
    if (const ValueId total = graph.gradient_of_parameter(experts_.in_bias); total != kNoValue)
      graph.emit(SumSlots{slots, round.d_inner, total});
    if (const ValueId total = graph.gradient_of_parameter(experts_.down); total != kNoValue)
      graph.emit(GroupedMatmul{slots,
                               GroupedMatmul::Writes::weight,
                               round.activated,
                               total,
                               round.d_outputs,
                               may_be_deferred,
                               {},
                               experts_.token_leaves});
    if (const ValueId total = graph.gradient_of_parameter(experts_.in); total != kNoValue)
      graph.emit(GroupedMatmul{slots,
                               GroupedMatmul::Writes::weight,
                               inputs(),
                               total,
                               round.d_inner,
                               may_be_deferred,
                               {},
                               experts_.token_leaves});
  }

  Experts experts_;
  int64_t width_;
  float bias_share_;
  std::vector<Slots> rounds_;
  ValueId kept_ = kNoValue;  // the first round's input to its activation
};

ValueId weights_gradient(Graph& graph, ValueId routes) {
  return graph.buffer("d_weights", graph[routes].rows.size(), graph[routes].cols / 2, graph.gradient_type());
}

// Tensor ranks have terms of it. Wide ones are settled, as collectives.h has it for values with a row a
// token.
void add_weights_gradient(Gradients& gradients, const Routes& routes, ValueId terms) {
  Graph& graph = gradients.graph();
  if (!graph.is_exact()) return gradients.add(routes.weights, terms);
  const TensorRank rank = graph.tensor_rank();
  ValueId sum = terms;
  if (rank.count > 1) {
    sum = weights_gradient(graph, routes.table);
    graph.emit(StartAllReduce{{Axis::tensor, rank.count}, terms, sum});
    graph.emit(Wait{terms, sum});
  }
  const ValueId settled = graph.buffer("d_weights", graph[sum].rows.size(), graph[sum].cols, DType::float32);
  graph.emit(rank.index == 0 ? Kernel(RoundSum{sum, settled, Grid::gradients}) : Add{{}, settled});
  gradients.add(routes.weights, settled);
}

ValueId mix_own_experts(Graph& graph, ValueId x, const Routes& routes, const Experts& experts) {
  Rounds rounds(graph, routes.table, experts);
  const ValueId y = graph.activation_beside(x, "mixed", graph[x].cols, Placement::partial, graph.term_type());
  rounds.forward(graph, x, y);
  graph.on_backward(y, [=](Gradients& gradients, ValueId dy) {
    Graph& backward = gradients.graph();
    const ValueId dx = backward.requires_grad(x) ? gradients.terms_for(x) : kNoValue;
    const ValueId d_weights = weights_gradient(backward, routes.table);
    rounds.backward(backward, x, dy, dx, d_weights, [] {});
    if (dx != kNoValue) gradients.add(x, dx);
    add_weights_gradient(gradients, routes, d_weights);
  });
  return y;
}

// Every rank learns all ranks' routes, and has a table with a row for each of their tokens.
class SpreadExperts {
 public:
  SpreadExperts(ValueId x, const Routes& routes, const Experts& experts)
      : x_(x), routes_(routes), experts_(experts), peers_{Axis::expert, experts.rank.count} {}

  void start_forward(Graph& graph) {
    const int64_t rows = graph[routes_.table].rows.size();
    const int64_t count = std::min<int64_t>(graph.is_exact() ? 1 : 2, rows);
    for (int64_t index = 0; index < count; ++index) {
      Part& part = parts_.emplace_back(share(rows, count, index));
      part.routes = graph.buffer("all_routes", peers_.size * part.rows.size(), graph[routes_.table].cols,
                                 DType::float32);
      const ValueId own = graph.row_view(routes_.table, part.rows);
      graph.emit(StartAllGather{peers_, own, part.routes});
      started(graph, {own, part.routes});
    }
    wait_for_all(graph);
    for (Part& part : parts_) part.x = start_dispatch(graph, part, x_);
  }

  ValueId finish_forward(Graph& graph) {
    const ValueId y =
        graph.activation_beside(x_, "mixed", graph[x_].cols, Placement::partial, graph.term_type());
    for (Part& part : parts_) {
      Rounds& rounds = rounds_.emplace_back(graph, part.routes, experts_);
      wait_for(graph, part.x);
      const ValueId outputs = table_for(graph, part, "all_mixed", y);
      rounds.forward(graph, part.x, outputs);
      start_all_to_all(graph, part, outputs, own_rows(graph, part, y), true);
    }
    wait_for_all(graph);
    return y;
  }

  void start_backward(Graph& graph, ValueId dy) {
    for (Part& part : parts_) part.dy = start_dispatch(graph, part, dy);
  }

  void finish_backward(Gradients& gradients) {
    if (parts_.front().dy == kNoValue) return;
    Graph& graph = gradients.graph();
    const ValueId dx = graph.requires_grad(x_) ? gradients.terms_for(x_) : kNoValue;
    const ValueId d_weights = weights_gradient(graph, routes_.table);
    for (size_t index = 0; index < parts_.size(); ++index) {
      const Part& part = parts_[index];
      wait_for(graph, part.dy);
      const ValueId all_dx = dx == kNoValue ? dx : table_for(graph, part, "all_dx", dx);
      const ValueId all_d_weights = weights_gradient(graph, part.routes);
      rounds_[index].backward(graph, part.x, part.dy, all_dx, all_d_weights, [&] {
        if (dx != kNoValue) start_all_to_all(graph, part, all_dx, own_rows(graph, part, dx), true);
        const ValueId own = graph.row_view(d_weights, part.rows);
        graph.emit(StartReduceScatter{peers_, all_d_weights, own});
        started(graph, {all_d_weights, own});
      });
    }
    wait_for_all(graph);
    if (dx != kNoValue) gradients.add(x_, dx);
    add_weights_gradient(gradients, routes_, d_weights);
  }

 private:
  // Some of each rank's tokens.
  struct Part {
    explicit Part(Range some) : rows(some) {}

    Range rows;
    ValueId routes = kNoValue, x = kNoValue, dy = kNoValue;  // of all ranks
  };

  ValueId table_for(Graph& graph, const Part& part, const char* name, ValueId like) const {
    return graph.buffer(name, peers_.size * part.rows.size(), graph[like].cols, graph[like].dtype);
  }

  // A context rank may have fewer tokens than the others.
  static ValueId own_rows(Graph& graph, const Part& part, ValueId x) {
    return graph.row_view(
        x, {std::min(part.rows.begin, graph.tokens()), std::min(part.rows.end, graph.tokens())});
  }

  void start_all_to_all(Graph& graph, const Part& part, ValueId in, ValueId out, bool combines) {
    const ValueId choices = graph.column_view(part.routes, {0, graph[part.routes].cols / 2});
    const ValueId staging = experts_.packs_rows ? table_for(graph, part, "staging", in) : kNoValue;
    graph.emit(StartAllToAll{peers_, in, out, choices, staging, experts_.count, combines});
    started(graph, {in, out, staging});
  }

  ValueId start_dispatch(Graph& graph, const Part& part, ValueId x) {
    const ValueId all = table_for(graph, part, "all_tokens", x);
    start_all_to_all(graph, part, own_rows(graph, part, x), all, false);
    return all;
  }

  void started(Graph& graph, const Wait& wait) {
    open_.push_back(wait);
    if (!experts_.overlaps) wait_for_all(graph);
  }

  void wait_for(Graph& graph, ValueId out) {
    const auto wait = std::ranges::find(open_, out, &Wait::out);
    if (wait == open_.end()) return;
    graph.emit(*wait);
    open_.erase(wait);
  }

  void wait_for_all(Graph& graph) {
    for (const Wait& wait : std::exchange(open_, {})) graph.emit(wait);
  }

  ValueId x_;
  Routes routes_;
  Experts experts_;
  Peers peers_;
  std::vector<Part> parts_;
  std::vector<Rounds> rounds_;  // by part
  std::vector<Wait> open_;
};

}  // namespace

ValueId mix_experts(Graph& graph, ValueId x, const Routes& routes, const Experts& experts,
                    const std::function<void()>& meanwhile) {
  ensure(graph[x].placement == Placement::shared && graph[x].cols == graph[experts.in].cols,
         "{} is no input of {}", graph[x].name, graph[experts.in].name);
  if (experts.rank.count == 1) {
    if (meanwhile) meanwhile();
    return mix_own_experts(graph, x, routes, experts);
  }
  const auto spread = std::make_shared<SpreadExperts>(x, routes, experts);
  spread->start_forward(graph);
  graph.on_backward([spread](Gradients& gradients) { spread->finish_backward(gradients); });
  if (meanwhile) meanwhile();
  const ValueId y = spread->finish_forward(graph);
  graph.on_backward(
      y, [spread](Gradients& gradients, ValueId dy) { spread->start_backward(gradients.graph(), dy); });
  return y;
}

}  // namespace kerf

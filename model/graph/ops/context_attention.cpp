#include "model/graph/ops/context_attention.h"

#include <memory>
#include <ranges>
#include <utility>

#include "core/error.h"
#include "model/graph/gradients.h"

namespace kerf {
namespace {

// More would hide and save little more, and leave each kernel fewer heads to share out.
constexpr int64_t kMostHeadGroups = 4;

// The rows that each rank adds to an all-gather. A collective's parts differ by at most one, and ranks'
// leaves by more, so those are padded.
int64_t rows_to_gather(ContextRank rank, int64_t seq_len) {
  int64_t rows = rank.tokens_of(seq_len);
  for (rank.index = 0; rank.leaves > 0 && rank.index < rank.count; ++rank.index)
    rows = std::max(rows, rank.tokens_of(seq_len));
  return rows;
}

// The place in the sequence of each row that an all-gather gives, which has rank after rank.
void for_each_gathered_row(ContextRank rank, int64_t seq_len, const auto& body) {
  int64_t first = 0;
  for (rank.index = 0; rank.index < rank.count; ++rank.index) {
    int64_t row = std::exchange(first, first + rows_to_gather(rank, seq_len));
    for (const Range chunk : rank.chunks_of(seq_len)) {
      for (int64_t place = chunk.begin; place < chunk.end; ++place) body(row++, place);
    }
  }
}

// Keys and values travel side by side in one matrix. Looking its rows up in a table reorders them.
class ContextAttention {
 public:
  ContextAttention(Graph& graph, const Attention& op, ValueId sinks, ContextRank rank, bool overlaps)
      : op_(op),
        sinks_(sinks),
        peers_{Axis::context, rank.count},
        overlaps_(overlaps && rank.count > 1),
        own_rows_(rows_to_gather(rank, op.shape.seq_len)),
        all_rows_(graph.is_exact() ? rank.count * own_rows_ : op.shape.seq_len),
        chunks_(rank.parts_of(op.shape.seq_len)) {
    const AttentionShape& shape = op.shape;
    const int64_t length = shape.seq_len;
    const auto table = [&](const char* name, bool by_place) {
      const auto fill = [=](std::span<float> out) {
        for_each_gathered_row(rank, length, [&](int64_t row, int64_t place) {
          out[by_place ? place : row] = static_cast<float>(by_place ? row : place);
        });
      };
      return graph.constant(name, length, 1, fill, DType::int32);
    };
    rows_by_place_ = table("gathered_rows", true);
    if (graph.training() && !graph.is_exact()) places_by_row_ = table("gathered_places", false);

    const int64_t own = rank.tokens_of(length);
    const int64_t kv_heads = shape.kv_heads().size();
    const int64_t groups = rank.count == 1 ? 1 : std::min(kMostHeadGroups, kv_heads);
    ensure(own > 0 && graph[op.q].rows.size() % own == 0, "{} has no whole chunks", graph[op.q].name);
    for (int64_t first = 0; first < graph[op.q].rows.size(); first += own) {
      for (int64_t group = 0; group < groups; ++group) {
        const Range kv = share(kv_heads, groups, group);
        turns_.push_back(
            {{first, first + own}, kv, {shape.heads_of(kv.begin).begin, shape.heads_of(kv.end - 1).end}});
      }
    }
  }

  ValueId forward(Graph& graph) {
    op_.y = graph.activation_beside(op_.q, "attended", op_.shape.heads.size() * op_.shape.value_dim,
                                    graph[op_.q].placement);
    take_turns(graph, [&](Turn& turn, ValueId in_order) {
      int64_t first = turn.tokens.begin;
      for (const Range chunk : chunks_) {
        const Range tokens = Range{0, chunk.size()}.shifted(std::exchange(first, first + chunk.size()));
        graph.emit(turn.ops.emplace_back(op_for(graph, turn, chunk, tokens, in_order)));
        emit_sinks(graph, turn.ops.back(), rows_of(graph, sinks_, turn.heads));
      }
    });
    return op_.y;
  }

  void backward(Gradients& gradients, ValueId dy) {
    Graph& graph = gradients.graph();
    const AttentionGrad all = AttentionGrad::of(op_, dy, gradients);
    std::optional<std::pair<const Turn*, Wait>> scattering;
    const auto finish_scattering = [&] {
      if (!scattering) return;
      const auto [turn, wait] = *std::exchange(scattering, std::nullopt);
      graph.emit(wait);
      hand_over(graph, *turn, wait.out, all);
    };
    take_turns(graph, [&](const Turn& turn, ValueId in_order) {
      ValueId terms = attend_backward(graph, turn, all, in_order);
      if (peers_.size == 1) return hand_over(graph, turn, terms, all);
      finish_scattering();
      if (!graph.is_exact()) {
        // Places past this rank's last chunk are not in that table, and so get zeros.
        const ValueId d_in_order = std::exchange(terms, buffer(graph, turn, "d_gathered_kv", all_rows_));
        graph.emit(Embed{places_by_row_, d_in_order, terms, 0});
      }
      const ValueId own = buffer(graph, turn, "d_own_kv", own_rows_, graph.term_type());
      graph.emit(StartReduceScatter{peers_, terms, own});
      scattering.emplace(&turn, Wait{terms, own});
      if (!overlaps_) finish_scattering();
    });
    finish_scattering();
    gradients.add(op_.q, all.dq);
    gradients.add(op_.k, all.dk);
    gradients.add(op_.v, all.dv);
    if (all.d_by_bucket != kNoValue) gradients.add(op_.bias.by_bucket, all.d_by_bucket);
  }

 private:
  // One sequence, and some of the rank's heads, counted from its first.
  struct Turn {
    Range tokens;
    Range kv_heads;
    Range heads;
    std::vector<Attention> ops;  // by chunk
  };

  static ValueId rows_of(Graph& graph, ValueId x, Range rows) {
    return x == kNoValue ? x : graph.row_view(x, rows);
  }

  int64_t width_of(const Turn& turn) const {
    return turn.kv_heads.size() * (op_.shape.head_dim + op_.shape.value_dim);
  }

  ValueId buffer(Graph& graph, const Turn& turn, const char* name, int64_t rows,
                 std::optional<DType> dtype = {}) const {
    return graph.buffer(name, rows, width_of(turn), dtype.value_or(graph.compute()), turn.tokens);
  }

  // Some rows of such a buffer's keys, and of its values.
  std::pair<ValueId, ValueId> halves_of(Graph& graph, const Turn& turn, ValueId both, Range rows) const {
    const int64_t keys = turn.kv_heads.size() * op_.shape.head_dim;
    const ValueId part = graph.row_view(both, rows);
    return {graph.column_view(part, {0, keys}), graph.column_view(part, {keys, width_of(turn)})};
  }

  ValueId kv_part(Graph& graph, const Turn& turn, ValueId x) const {
    return graph.view(x, turn.tokens, turn.kv_heads.scaled(graph[x].cols / op_.shape.kv_heads().size()),
                      graph[x].placement);
  }

  ValueId query_part(Graph& graph, const Turn& turn, Range tokens, ValueId x) const {
    if (x == kNoValue) return x;
    return graph.view(x, tokens, turn.heads.scaled(graph[x].cols / op_.shape.heads.size()),
                      graph[x].placement);
  }

  ValueId side_by_side(Graph& graph, const Turn& turn) const {
    const ValueId own = buffer(graph, turn, "own_kv", own_rows_);
    const auto [k, v] = halves_of(graph, turn, own, {0, turn.tokens.size()});
    graph.emit(Add{{.branch = kv_part(graph, turn, op_.k)}, k});
    graph.emit(Add{{.branch = kv_part(graph, turn, op_.v)}, v});
    return own;
  }

  // The reverse, for the gradients.
  void hand_over(Graph& graph, const Turn& turn, ValueId own, const AttentionGrad& all) const {
    const auto [dk, dv] = halves_of(graph, turn, own, {0, turn.tokens.size()});
    for (const auto& [from, whole] : {std::pair{dk, all.dk}, {dv, all.dv}}) {
      const ValueId to = kv_part(graph, turn, whole);
      graph.emit(graph.is_exact() ? Kernel(RoundSum{from, to, Grid::gradients}) : Add{{.branch = from}, to});
    }
  }

  Wait start_gathering(Graph& graph, const Turn& turn) const {
    const ValueId own = side_by_side(graph, turn);
    const ValueId gathered = buffer(graph, turn, "gathered_kv", all_rows_);
    graph.emit(StartAllGather{peers_, own, gathered});
    return {own, gathered};
  }

  // Calls body(turn, its keys and values in their order, as far as this rank's last query).
  void take_turns(Graph& graph, const auto& body) {
    if (peers_.size == 1) {
      for (Turn& turn : turns_) body(turn, side_by_side(graph, turn));
      return;
    }
    std::vector<Wait> waits;
    for (size_t index = 0; index < turns_.size(); ++index) {
      while (waits.size() < std::min(turns_.size(), index + (overlaps_ ? 2 : 1)))
        waits.push_back(start_gathering(graph, turns_[waits.size()]));
      graph.emit(waits[index]);
      const Range places{0, chunks_.back().end};
      const ValueId in_order = buffer(graph, turns_[index], "kv", places.end);
      graph.emit(Embed{graph.row_view(rows_by_place_, places), waits[index].out, in_order, 0});
      body(turns_[index], in_order);
    }
  }

  Attention op_for(Graph& graph, const Turn& turn, Range chunk, Range tokens, ValueId in_order) const {
    Attention op = op_;
    op.shape.seq_len = chunk.end;
    op.shape.first_query = chunk.begin;
    op.shape.is_chunk = true;
    op.shape.heads = turn.heads.shifted(op_.shape.heads.begin);
    op.q = query_part(graph, turn, tokens, op_.q);
    std::tie(op.k, op.v) = halves_of(graph, turn, in_order, {0, chunk.end});
    op.visible_keys = rows_of(graph, op_.visible_keys, tokens);
    op.noise = rows_of(graph, op_.noise, tokens);
    op.bias.slopes = rows_of(graph, op_.bias.slopes, turn.heads);
    op.bias.by_bucket = query_part(graph, turn, tokens, op_.bias.by_bucket);
    op.y = query_part(graph, turn, tokens, op_.y);
    op.lse = graph.activation_of(tokens, "lse", turn.heads.size(), graph[op_.q].placement, DType::float32);
    return op;
  }

  // Returns this rank's terms of the gradient of `in_order`. If those are wide, they lie as the gathered rows
  // do.
  ValueId attend_backward(Graph& graph, const Turn& turn, const AttentionGrad& all, ValueId in_order) const {
    ValueId total = kNoValue;
    if (graph.is_exact()) {
      total = buffer(graph, turn, "d_gathered_kv", all_rows_, DType::float64);
      graph.emit(AddExactly{kNoValue, kNoValue, total, Grid::gradients});
    }
    for (Attention op : std::views::reverse(turn.ops)) {
      const Range places{0, op.shape.seq_len};
      const auto part = [&, tokens = graph[op.q].rows](ValueId x) {
        return query_part(graph, turn, tokens, x);
      };
      std::tie(op.k, op.v) = halves_of(graph, turn, in_order, places);
      const ValueId terms = buffer(graph, turn, "d_kv", places.end);
      const auto [dk, dv] = halves_of(graph, turn, terms, places);
      const AttentionGrad grad{op, part(all.dy), part(all.dq), dk, dv, part(all.d_by_bucket)};
      emit_sink_grad(graph, grad, rows_of(graph, sinks_, turn.heads),
                     rows_of(graph, graph.gradient_of_parameter(sinks_), turn.heads));
      graph.emit(grad);
      if (graph.is_exact()) {
        graph.emit(SumExactly{terms, total, Grid::gradients, graph.row_view(rows_by_place_, places)});
      } else if (total == kNoValue) {
        total = terms;
      } else {
        const ValueId sum = graph.row_view(total, places);
        graph.emit(Add{{terms, sum}, sum});
      }
    }
    return total;
  }

  Attention op_;
  ValueId sinks_;
  Peers peers_;
  bool overlaps_;
  int64_t own_rows_;
  int64_t all_rows_;
  std::vector<Range> chunks_;
  ValueId rows_by_place_ = kNoValue;
  ValueId places_by_row_ = kNoValue;
  std::vector<Turn> turns_;
};

}  // namespace

ValueId context_attention(Graph& graph, const Attention& op, ValueId sinks, ContextRank rank, bool overlaps) {
  const auto builder = std::make_shared<ContextAttention>(graph, op, sinks, rank, overlaps);
  const ValueId y = builder->forward(graph);
  graph.on_backward(y, [builder](Gradients& gradients, ValueId dy) { builder->backward(gradients, dy); });
  return y;
}

}  // namespace kerf

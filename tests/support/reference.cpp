#include "tests/support/reference.h"

#include <bit>
#include <numeric>

#include "core/error.h"
#include "tests/support/reference_memory.h"

namespace kerf::test {

ReferenceMemory::ReferenceMemory(const Problem& problem) : problem_(problem) {
  const Graph& graph = problem.program.graph;
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
    const Value value = graph[id];
    std::vector<double>& memory = memory_.emplace_back(value.storage == Storage::view ? 0 : value.size());
    if (value.storage == Storage::batch) std::ranges::copy(problem.batch, memory.begin());
    if (problem.given.contains(id)) std::ranges::copy(problem.given.at(id), memory.begin());
  }
  for (const Constant& constant : graph.constants()) {
    std::vector<float> table(graph[constant.id].size());
    constant.fill(table);
    std::ranges::transform(table, memory_[constant.id].begin(),
                           [&](float x) { return rounded_to(graph[constant.id].dtype, x); });
  }
}

Matrix ReferenceMemory::operator()(ValueId id) {
  if (id == kNoValue) return {};
  const std::vector<Value>& values = problem_.program.graph.values();
  const Value& value = values[id];
  const int64_t rows = (value.per_token ? intersect(value.rows, {0, problem_.tokens}) : value.rows).size();
  if (value.storage != Storage::view) return {memory_[id].data(), rows, value.cols, value.cols};
  const Matrix parent = (*this)(value.source);
  return {&parent(value.rows.begin - values[value.source].rows.begin, value.first_column), rows, value.cols,
          parent.stride};
}

namespace {

class Reference {
 public:
  Reference(const Problem& problem, Rounding rounding)
      : rounding_(rounding), graph_(problem.program.graph), memory_(problem) {}

  void run(Range nodes) {
    for (int64_t node = nodes.begin; node < nodes.end; ++node) {
      std::visit([&](const auto& op) { apply(op); }, std::get<Kernel>(graph_.nodes()[node]));
      for (const Operand& operand : operands_of(graph_.nodes()[node])) {
        if (operand.access == Access::write) store_as_its_type(operand.id);
      }
    }
  }

  std::vector<double> values(ValueId id) {
    std::vector<double> values;
    const Matrix matrix = at(id);
    matrix.each([&](int64_t row, int64_t col) { values.push_back(matrix(row, col)); });
    return values;
  }

  double weighted_loss() const { return weighted_loss_; }

 private:
  Matrix at(ValueId id) { return memory_(id); }

  // Float32 results are left exact, as finite differences need them.
  void store_as_its_type(ValueId id) {
    if (rounding_ == Rounding::none || graph_.values()[id].dtype != DType::bfloat16) return;
    const Matrix matrix = at(id);
    matrix.each(
        [&](int64_t row, int64_t col) { matrix(row, col) = rounded_to(DType::bfloat16, matrix(row, col)); });
  }

  void apply(const Embed& op) {
    const Matrix ids = at(op.ids), table = at(op.table), y = at(op.y);
    y.each([&](int64_t t, int64_t i) {
      const int64_t row = ids.whole(t) - op.first_id;
      y(t, i) = 0 <= row && row < table.rows ? table(row, i) : 0;
    });
  }

  void apply(const EmbedGrad& op) {
    const Matrix ids = at(op.ids), dy = at(op.dy), d_table = at(op.d_table);
    dy.each([&](int64_t t, int64_t i) {
      const int64_t row = ids.whole(t) - op.first_id;
      if (0 <= row && row < d_table.rows) d_table(row, i) += dy(t, i);
    });
  }

  void apply(const Linear& op) {
    const Matrix x = at(op.x), w = at(op.weight), y = at(op.y);
    y.each([&](int64_t t, int64_t o) {
      y(t, o) = (op.accumulates ? y(t, o) : 0) + sum(x.cols, [&](int64_t i) { return x(t, i) * w(o, i); });
    });
  }

  void apply(const LinearInputGrad& op) {
    const Matrix dy = at(op.dy), w = at(op.weight), dx = at(op.dx);
    dx.each([&](int64_t t, int64_t i) {
      dx(t, i) = sum(dy.cols, [&](int64_t o) { return dy(t, o) * w(o, i); });
    });
  }

  void apply(const LinearWeightGrad& op) {
    const Matrix dy = at(op.dy), x = at(op.x), dw = at(op.d_weight);
    dw.each([&](int64_t o, int64_t i) {
      dw(o, i) += sum(dy.rows, [&](int64_t t) { return dy(t, o) * x(t, i); });
    });
  }

  void apply(const Add& op) {
    const Terms& terms = op.terms;
    const Matrix x = at(terms.x), branch = at(terms.branch), bias = at(terms.bias), noise = at(terms.noise),
                 total = at(op.sum);
    total.each([&](int64_t t, int64_t i) {
      const double kept =
          terms.dropout ? terms.dropout.factor(terms.dropout.row_key(static_cast<int32_t>(noise(t))), i) : 1;
      total(t, i) =
          (x ? x(t, i) : 0) + terms.scale * kept * ((branch ? branch(t, i) : 0) + bias.element(i, 0));
    });
  }

  void apply(const SumRows& op) {
    const Matrix x = at(op.x), total = at(op.total);
    x.each([&](int64_t t, int64_t i) { total.data[i] += x(t, i); });
  }

  // Here a wide value is a number like any other.
  void apply(const AddExactly& op) { apply(Add{{op.x, op.term}, op.sum}); }
  void apply(const RoundSum& op) { apply(Add{{.branch = op.sum}, op.y}); }

  void apply(const SumExactly& op) {
    if (op.ids != kNoValue) return apply(EmbedGrad{op.ids, op.x, op.total, op.first_id});
    const Matrix x = at(op.x), s = at(op.s), stats = at(op.stats), total = at(op.total);
    x.each([&](int64_t t, int64_t i) {
      const int64_t group = i * (stats.cols / 2) / x.cols;
      const double u = s ? (s(t, i) - stats(t, 2 * group + 1)) * stats(t, 2 * group) : 1;
      total.data[i % (total.rows * total.cols)] += x(t, i) * u;
    });
  }

  void apply(const Norm& op) {
    if (op.terms) {
      apply(Add{*op.terms, op.s});
      store_as_its_type(op.s);
    }
    const Matrix s = at(op.s), gain = at(op.kind.gain), bias = at(op.kind.bias), y = at(op.y),
                 stats = at(op.stats), squares = at(op.squares);
    const int64_t width = s.cols / op.kind.groups;
    for (int64_t row = 0; row < s.rows * op.kind.groups; ++row) {
      const int64_t t = row / op.kind.groups, group = row % op.kind.groups;
      const double* in = &s(t, group * width);
      const double mean =
          op.kind.centred ? std::accumulate(in, in + width, 0.0) / static_cast<double>(width) : 0;
      const double variance = squares ? squares(t) / static_cast<double>(op.split.width)
                                      : sum(width, [&](int64_t i) { return std::pow(in[i] - mean, 2); }) /
                                            static_cast<double>(width);
      const double r = stats(t, 2 * group) = 1 / std::sqrt(variance + op.kind.eps);
      stats(t, 2 * group + 1) = mean;
      for (int64_t i = 0; i < width; ++i)
        y(t, group * width + i) =
            (in[i] - mean) * r * gain.element(group * width + i, 1) + bias.element(i, 0);
    }
  }

  void apply(const NormGrad& op) {
    const Matrix s = at(op.s), gain = at(op.kind.gain), stats = at(op.stats), dy = at(op.dy), ds = at(op.ds),
                 d_residual = at(op.d_residual), d_gain = at(op.d_gain), d_bias = at(op.d_bias),
                 overlap = at(op.overlap);
    const int64_t width = s.cols / op.kind.groups;
    const auto count = static_cast<double>(overlap ? op.split.width : width);
    for (int64_t row = 0; row < s.rows * op.kind.groups; ++row) {
      const int64_t t = row / op.kind.groups, group = row % op.kind.groups, first = group * width;
      const double r = stats(t, 2 * group);
      const auto centred = [&](int64_t i) { return s(t, first + i) - stats(t, 2 * group + 1); };
      const auto g = [&](int64_t i) { return dy(t, first + i) * gain.element(first + i, 1); };
      const double d_r = overlap ? overlap(t) : sum(width, [&](int64_t i) { return g(i) * centred(i); });
      const double d_mean = op.kind.centred ? -r * sum(width, g) : 0;
      for (int64_t i = 0; i < width; ++i) {
        const double counted = !overlap || op.split.counted.contains(i) ? 1 : 0;
        ds(t, first + i) = g(i) * r + (d_mean - counted * d_r * std::pow(r, 3) * centred(i)) / count +
                           (d_residual ? d_residual(t, first + i) : 0);
        if (d_gain) d_gain((first + i) % d_gain.rows) += dy(t, first + i) * centred(i) * r;
        if (d_bias) d_bias(i) += dy(t, first + i);
      }
    }
  }

  void apply(const RowDots& op) {
    const Matrix a = at(op.a), b = at(op.b), gain = at(op.gain), dots = at(op.dots);
    a.each([&](int64_t t, int64_t i) {
      if (op.columns.contains(i)) dots(t) += a(t, i) * b(t, i) * gain.element(i, 1);
    });
  }

  void apply(const Rope& op) {
    const Matrix x = at(op.x), positions = at(op.positions), angles = at(op.angles), y = at(op.y);
    const RopeShape& shape = op.shape;
    const int64_t pairs = angles.cols / 2;
    y.each([&](int64_t t, int64_t i) {
      y(t, i) = x(t, i);
      const int64_t rotated = i % shape.head_dim - shape.first;
      if (i >= shape.heads * shape.head_dim || rotated < 0 || rotated >= angles.cols) return;
      const int64_t pair = shape.adjacent ? rotated / 2 : rotated % pairs;
      const int64_t apart = shape.adjacent ? 1 : pairs;
      const double sine = angles(positions.whole(t), pairs + pair) * (op.backwards ? -1 : 1);
      y(t, i) = x(t, i) * angles(positions.whole(t), pair) +
                (rotated / apart % 2 == 0 ? -x(t, i + apart) : x(t, i - apart)) * sine;
    });
  }

  // Calls body(the joined element, its source).
  template <class Body>
  void each_joined(ValueId joined, ValueId own, ValueId common, int64_t heads, const Body& body) {
    const Matrix y = at(joined), a = at(own), b = at(common);
    const int64_t size = a.cols / heads;
    y.each([&](int64_t t, int64_t i) {
      const int64_t head = i / (size + b.cols), col = i % (size + b.cols);
      body(y(t, i), col < size ? a(t, head * size + col) : b(t, col - size));
    });
  }

  void apply(const JoinHeads& op) {
    each_joined(op.y, op.own, op.common, op.heads, [](double& joined, double source) { joined = source; });
  }

  void apply(const JoinHeadsGrad& op) {
    each_joined(op.dy, op.d_own, op.d_common, op.heads,
                [](double joined, double& source) { source += joined; });
  }

  void apply(const Attention& op) { apply_attention(memory_, op); }
  void apply(const AttentionGrad& op) { apply_attention(memory_, op); }
  void apply(const CachedAttention& op) { apply_attention(memory_, op); }
  void apply(const JoinSinks& op) { apply_attention(memory_, op); }
  void apply(const SinkGrad& op) { apply_attention(memory_, op); }

  void apply(const KvCacheWrite& op) {
    const Matrix x = at(op.x), positions = at(op.positions), cache = at(op.cache);
    x.each([&](int64_t t, int64_t i) { cache(positions.whole(t) % cache.rows, i) = x(t, i); });
  }

  void apply(const Activate& op) {
    const Matrix x = at(op.x), y = at(op.y);
    y.each([&](int64_t t, int64_t i) { y(t, i) = activated(op.kind, x, t, at(op.bias).data, i).value; });
  }

  void apply(const ActivateGrad& op) {
    const Matrix x = at(op.x), dy = at(op.dy), dx = at(op.dx);
    dy.each([&](int64_t t, int64_t i) {
      const Activated point = activated(op.kind, x, t, at(op.bias).data, i);
      dx(t, i) = dy(t, i) * point.by_input;
      if (op.kind.gated) dx(t, dy.cols + i) = dy(t, i) * point.by_gated;
    });
  }

  void apply(const RouteTokens& op) { weighted_loss_ += apply_router(memory_, op); }
  void apply(const CountChoices& op) { apply_router(memory_, op); }
  void apply(const RouteTokensGrad& op) { apply_router(memory_, op); }

  template <class Op>
    requires requires(ReferenceMemory& memory, const Op& op) { apply_experts(memory, op); }
  void apply(const Op& op) {
    apply_experts(memory_, op);
  }

  void apply(const LogitStats& op) {
    const Matrix logits = at(op.logits), targets = at(op.targets), stats = at(op.stats);
    for (int64_t t = 0; t < logits.rows; ++t) {
      for (int64_t part = 0, begin = 0; part < std::ssize(op.parts); begin = op.parts[part++]) {
        stats(t, op.first_part + part) = log_sum_exp(
            op.parts[part] - begin, [&](int64_t i) { return capped(logits(t, begin + i), op.cap); });
      }
      stats(t, stats.cols - 1) = sum(logits.cols, [&](int64_t i) {
        return op.first_id + i == targets.whole(t) ? capped(logits(t, i), op.cap) : 0;
      });
    }
  }

  void apply(const CrossEntropy& op) {
    const Matrix logits = at(op.logits), targets = at(op.targets), stats = at(op.stats),
                 losses = at(op.losses);
    for (int64_t t = 0; t < logits.rows; ++t) {
      const double log_z = log_sum_exp(stats.cols - 1, [&](int64_t i) { return stats(t, i); });
      const double weight = at(op.weights).from_bits(t);
      losses(t) = weight == 0 ? 0 : log_z - stats(t, stats.cols - 1);
      weighted_loss_ += weight * (losses(t) + op.z_loss * log_z * log_z);
      for (int64_t i = 0; op.d_logits != kNoValue && i < logits.cols; ++i) {
        const double p = std::exp(capped(logits(t, i), op.cap) - log_z);
        at(op.d_logits)(t, i) =
            cap_slope(logits(t, i), op.cap) * weight *
            (p - (op.first_id + i == targets.whole(t) ? 1 : 0) + 2 * op.z_loss * log_z * p);
      }
    }
  }

  void apply(const AddUp& op) {
    const Matrix x = at(op.x);
    at(op.total)(0) += sum(x.rows, [&](int64_t t) { return x(t); });
  }

  Rounding rounding_;
  const Graph& graph_;
  ReferenceMemory memory_;
  double weighted_loss_ = 0;
};

}  // namespace

Tensors run_reference(const Problem& problem, Rounding rounding) {
  Reference reference(problem, rounding);
  reference.run(problem.program.all());
  Tensors results;
  for (const ValueId id : problem.results()) results[problem.label(id)] = reference.values(id);
  return results;
}

double objective(const Problem& problem) {
  Reference reference(problem, Rounding::none);
  reference.run(problem.program.forward);
  double total = reference.weighted_loss();
  const Ports& ports = problem.program.ports;
  for (size_t i = 0; i < ports.outputs.size(); ++i) {
    const std::vector<double> output = reference.values(ports.outputs[i]);
    total = std::inner_product(output.begin(), output.end(),
                               problem.given.at(ports.output_gradients[i]).begin(), total);
  }
  return total;
}

}  // namespace kerf::test

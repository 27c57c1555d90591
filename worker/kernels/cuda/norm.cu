#include "worker/kernels/cuda/terms.cuh"

// A team of lanes takes one group of one token, so a warp has a whole row or several narrow heads. Each group
// is read more than once, from cache after the first time.
namespace kerf::cuda {
namespace {

constexpr int kNormThreads = 4 * kWarp;

struct Groups {
  int64_t tokens;
  int64_t count;  // in a row
  int64_t width;
  int team;

  Groups(const Tensor& x, int64_t groups)
      : tokens(x.rows), count(groups), width(x.cols / groups), team(team_for(width)) {}

  dim3 grid() const { return blocks(ceil_div(tokens * count * team, kNormThreads)); }
};

// This thread's team's group. Teams past the last have no columns, but still meet the others in their warp.
struct Group {
  int64_t token;
  int64_t index;
  int64_t first;  // column
  int64_t width;
  int team;

  __device__ explicit Group(const Groups& all) : team(all.team) {
    const int64_t number = int64_t{blockIdx.x} * (kNormThreads / team) + threadIdx.x / team;
    token = std::min(number / all.count, all.tokens - 1);
    index = number % all.count;
    first = index * all.width;
    width = number < all.tokens * all.count ? all.width : 0;
  }

  __device__ bool leads() const { return width > 0 && lane_id() % team == 0; }
  // Where a column's gain is, since groups may have gains of their own.
  __device__ int64_t in(const Matrix<float>& gain, int64_t col) const {
    return gain.cols > width ? first + col : col;
  }

  template <class Body>
  __device__ void for_own_packs(const Body& body) const {
    for_packs(width, lane_id() % team, team, body);
  }
  template <class T>
  __device__ Pack pack(const Matrix<T>& x, int64_t col, float padding = 0) const {
    return load(&x(token, first + col), width - col, padding);
  }
  template <class T>
  __device__ void put(const Matrix<T>& x, int64_t col, const Pack& pack) const {
    store(&x(token, first + col), width - col, pack);
  }
  __device__ float sum(float value) const {
    for (int distance = team / 2; distance > 0; distance /= 2)
      value += __shfl_xor_sync(kAllLanes, value, distance);
    return value;
  }
};

// The gain has an element for each column, or one for all, or none.
__device__ Pack gained(Pack x, const Matrix<float>& gain, int64_t col) {
  if (gain.cols > 1) {
    const Pack gains = gain.pack(0, col);
    each([&](int i) { x.at[i] *= gains.at[i]; });
  } else if (gain) {
    each([&](int i) { x.at[i] *= gain(0); });
  }
  return x;
}

struct Stats {
  float scale;
  float mean;

  __device__ static Stats of(const Matrix<float>& stats, int64_t token, int64_t group) {
    return {stats(token, 2 * group), stats(token, 2 * group + 1)};
  }
  __device__ Pack normed(Pack x) const {
    each([&](int i) { x.at[i] = (x.at[i] - mean) * scale; });
    return x;
  }
};

// `count` is the number of elements in a mean: a group's, or a whole split row's.
template <class T>
__global__ void norm_kernel(Groups groups, bool centred, float eps, float count, TermMatrices<T> terms,
                            Matrix<T> s, Matrix<float> gain, Matrix<float> bias, Matrix<float> given_squares,
                            Matrix<T> y, Matrix<float> all_stats) {
  const Group group(groups);
  float total = 0;  // of the elements if they are to be centred, or else of their squares
  if (given_squares) {
    total = given_squares(group.token);
  } else {
    group.for_own_packs([&](int64_t col) {
      Pack in = terms.branch ? terms.sum(group.token, col) : group.pack(s, col);
      if (terms.branch) {
        each([&](int i) { in.at[i] = rounded<T>(in.at[i]); });  // as the backward pass will see it
        group.put(s, col, in);
      }
      each([&](int i) { total += in.at[i] * (centred ? 1 : in.at[i]); });
    });
    total = group.sum(total);
  }
  Stats stats{1, 0};
  if (centred) {
    stats.mean = total / count;
    total = 0;
    group.for_own_packs([&](int64_t col) {
      const Pack in = stats.normed(group.pack(s, col, stats.mean));
      each([&](int i) { total += in.at[i] * in.at[i]; });
    });
    total = group.sum(total);
  }
  stats.scale = 1 / sqrtf(total / count + eps);
  if (group.leads()) {
    all_stats(group.token, 2 * group.index) = stats.scale;
    all_stats(group.token, 2 * group.index + 1) = stats.mean;
  }
  group.for_own_packs([&](int64_t col) {
    Pack out = gained(stats.normed(group.pack(s, col)), gain, group.in(gain, col));
    if (bias) out += bias.pack(0, col);
    group.put(y, col, out);
  });
}

template <class T>
__global__ void norm_input_grad_kernel(Groups groups, bool centred, float count, Range counted, Matrix<T> s,
                                       Matrix<float> gain, Matrix<float> all_stats, Matrix<T> dy,
                                       Matrix<T> d_residual, Matrix<float> given_overlap, Matrix<T> ds) {
  const Group group(groups);
  const Stats stats = Stats::of(all_stats, group.token, group.index);
  const auto for_terms = [&](const auto& body) {
    group.for_own_packs([&](int64_t col) {
      body(col, stats.normed(group.pack(s, col)), gained(group.pack(dy, col), gain, group.in(gain, col)));
    });
  };
  float overlap = 0;
  float total = 0;
  if (given_overlap) {
    overlap = given_overlap(group.token) * stats.scale;
  } else {
    for_terms([&](int64_t /*col*/, const Pack& u, const Pack& g) {
      each([&](int i) {
        overlap += g.at[i] * u.at[i];
        total += g.at[i];
      });
    });
    overlap = group.sum(overlap);
  }
  const float mean_overlap = overlap / count;
  const float mean = centred ? group.sum(total) / count : 0;
  for_terms([&](int64_t col, Pack u, const Pack& g) {
    if (given_overlap) each([&](int i) { u.at[i] = counted.contains(col + i) ? u.at[i] : 0; });
    Pack out = d_residual ? group.pack(d_residual, col) : Pack{};
    each([&](int i) { out.at[i] += stats.scale * (g.at[i] - mean - u.at[i] * mean_overlap); });
    group.put(ds, col, out);
  });
}

// A block a run of tokens. The results are [runs, width]: its sums of dy u, and of dy if that is wanted.
template <class T>
__global__ void norm_vector_runs_kernel(Groups groups, Matrix<T> s, Matrix<float> all_stats, Matrix<T> dy,
                                        Matrix<float> for_gain, Matrix<float> for_bias) {
  const Range tokens = block(s.rows, kRunTokens, blockIdx.x);
  for_packs_of_heads(groups.count, groups.width, [&](int64_t group, int64_t within) {
    const int64_t col = group * groups.width + within;
    const int64_t left = groups.width - within;
    Pack d_gain{};
    Pack d_bias{};
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      const Pack u = Stats::of(all_stats, token, group).normed(load(&s(token, col), left));
      const Pack d_out = load(&dy(token, col), left);
      each([&](int i) { d_gain.at[i] += d_out.at[i] * u.at[i]; });
      d_bias += d_out;
    }
    store(&for_gain(blockIdx.x, col), left, d_gain);
    if (for_bias) store(&for_bias(blockIdx.x, col), left, d_bias);
  });
}

template <class T>
__global__ void row_dots_kernel(Groups rows, Matrix<T> a, Matrix<T> b, Matrix<float> gain,
                                Matrix<float> dots) {
  const Group row(rows);
  float total = 0;
  row.for_own_packs([&](int64_t col) {
    const Pack left = gained(row.pack(a, col), gain, col);
    const Pack right = row.pack(b, col);
    each([&](int i) { total += left.at[i] * right.at[i]; });
  });
  total = row.sum(total);
  if (row.leads()) dots(row.token) = total;
}

}  // namespace

void norm(const Queue& queue, const NormKind& kind, const SplitRows& split, const NormTensors& tensors) {
  const NormTensors& t = tensors;
  const Groups groups(t.s, kind.groups);
  const auto count = static_cast<float>(t.squares ? split.width : groups.width);
  with_type(t.s, [&]<class T>(T) {
    launch("to launch norm", norm_kernel<T>, groups.grid(), kNormThreads, 0, queue, groups, kind.centred,
           kind.eps, count, t.terms, t.s, as_row(t.gain), as_row(t.bias), t.squares, t.y, t.stats);
  });
}

void norm_grad(const Queue& queue, const NormKind& kind, const SplitRows& split,
               const NormGradTensors& tensors) {
  constexpr const char* kDoing = "to launch norm_grad";
  const NormGradTensors& t = tensors;
  const Groups groups(t.s, kind.groups);
  const auto count = static_cast<float>(t.overlap ? split.width : groups.width);
  const int64_t runs = ceil_div(t.s.rows, kRunTokens);
  const Tensor by_run = Tensor::dense(queue.workspace, DType::float32, 2 * runs, t.s.cols);
  const Tensor for_gain = by_run.row_slice({0, runs});
  const Tensor for_bias = t.d_bias ? by_run.row_slice({runs, 2 * runs}) : Tensor{};
  with_type(t.s, [&]<class T>(T) {
    // The vectors' first, since ds may overwrite dy.
    if (t.d_gain || t.d_bias) {
      launch(kDoing, norm_vector_runs_kernel<T>, blocks(runs), threads_for(t.s.cols), 0, queue, groups, t.s,
             t.stats, t.dy, for_gain, for_bias);
    }
    launch(kDoing, norm_input_grad_kernel<T>, groups.grid(), kNormThreads, 0, queue, groups, kind.centred,
           count, split.counted, t.s, as_row(t.gain), t.stats, t.dy, t.d_residual, t.overlap, t.ds);
  });
  if (t.d_gain) add_runs(queue, for_gain, t.d_gain);
  if (t.d_bias) add_runs(queue, for_bias, t.d_bias);
}

void row_dots(const Queue& queue, const Tensor& a, const Tensor& b, const Tensor& gain, Range columns,
              const Tensor& dots) {
  if (columns.empty()) return add(queue, {}, dots);  // zeros: the rank has only copies of others' heads
  const Groups rows(a.col_slice(columns), 1);
  with_type(a, [&]<class T>(T) {
    launch("to launch row_dots", row_dots_kernel<T>, rows.grid(), kNormThreads, 0, queue, rows,
           a.col_slice(columns), b.col_slice(columns), gain ? as_row(gain).col_slice(columns) : gain, dots);
  });
}

}  // namespace kerf::cuda

#include <cfloat>
#include <cmath>

#include "worker/kernels/cuda/attention/scores.cuh"

// A warp takes one head of one query, and a share of its keys, 32 at a time. Few queries would leave the GPU
// idle, so their keys are cut into several shares, whose results a second kernel merges. A block's warps have
// neighbouring heads, which often read the same keys. Nothing is kept in shared memory, so heads may be of
// any width.
namespace kerf::cuda {
namespace {

constexpr int kWarpsABlock = 4;
constexpr int64_t kBusyWarps = 2048;  // keys are cut only while there are fewer warps than this
constexpr int64_t kLeastShare = 128;
constexpr int kLanesAKey = 8;
// A lane's packs of the result. The grid's y cuts wider values into parts.
constexpr int kPacksALane = 2;
constexpr int64_t kPartCols = int64_t{kPacksALane} * kWarp * kPack;

// The distances that a query reaches, numbered from the nearest: those in the window, then the strided ones.
struct Distances {
  int near;
  int first_far;
  int stride;
  int count;

  __device__ Distances(const AttentionShape& shape, int place)
      : near(static_cast<int>(shape.window > 0 ? std::min<int64_t>(shape.window, place + 1) : place + 1)),
        first_far(0),
        stride(static_cast<int>(shape.stride)),
        count(near) {
    if (stride == 0 || round_up(near, stride) > place) return;
    first_far = static_cast<int>(round_up(near, stride));
    count += (place - first_far) / stride + 1;
  }

  __device__ int operator[](int number) const {
    return number < near ? number : first_far + (number - near) * stride;
  }
};

// Keys or values. A row from zero on is one of the new tokens', and row ~r is the cache's row r.
template <class T>
struct History {
  Matrix<T> fresh, cache;
  int64_t head_dim;

  __device__ int row_of(int place, int first_fresh) const {
    return place >= first_fresh ? place - first_fresh : ~(place % static_cast<int>(cache.rows));
  }
  __device__ Pack pack(int row, int64_t head, int64_t col) const {
    const T* first = row >= 0 ? &fresh(row) : &cache(~row);
    return load(first + head * head_dim + col, head_dim - col);
  }
};

// Each lane names a key's row, and gets that key's dot product with the query. Eight lanes read a key
// together.
template <class T>
__device__ float dot_keys(const T* query, const History<T>& keys, int64_t kv_head, int own_row) {
  float own = 0;
  for (int turn = 0; turn < kLanesAKey; ++turn) {
    const int row = __shfl_sync(kAllLanes, own_row, turn, kLanesAKey);
    float sum = 0;
    for_packs(keys.head_dim, lane_id() % kLanesAKey, kLanesAKey, [&](int64_t col) {
      const Pack left = load(query + col, keys.head_dim - col);
      const Pack right = keys.pack(row, kv_head, col);
      each([&](int i) { sum += left.at[i] * right.at[i]; });
    });
    sum = reduce_lanes<kLanesAKey>(sum, Sum{});
    if (lane_id() % kLanesAKey == turn) own = sum;
  }
  return own;
}

// What each share of the keys comes to, with a row for each share of each head of each token.
struct Shares {
  int64_t count;        // of one head's keys
  Matrix<float> sums;   // of weighted values
  Matrix<float> stats;  // the peak score, and the sum of the weights, which are relative to it
};

// `team` lanes read a value together, so narrow ones go several at a time.
template <class T>
__global__ void cached_attention_kernel(AttentionShape shape, ScoreRule<T> rule, Matrix<T> q,
                                        Matrix<int32_t> positions, History<T> keys, History<T> values,
                                        int team, Shares shares, Matrix<float> sinks, Matrix<T> y) {
  const int64_t heads = shape.heads.size();
  const int64_t warp = int64_t{blockIdx.x} * kWarpsABlock + warp_id();
  const int64_t head = warp % heads;
  const int64_t own_share = warp / heads % shares.count;
  const int64_t token = warp / heads / shares.count;
  if (token >= q.rows) return;
  const int64_t kv_head = shape.kv_head_of(head);
  const int place = positions(token);
  const Distances distances(shape, place);
  const Range numbers = share(distances.count, shares.count, own_share);
  const float slope = rule.slope_of(head);
  const auto column = [&](int64_t pack) {
    return blockIdx.y * kPartCols + (pack * kWarp + lane_id() % team) * kPack;
  };

  Pack out[kPacksALane] = {};
  float peak = -FLT_MAX;
  float total = 0;  // of this lane's keys
  if (sinks && own_share == 0) {
    peak = sinks(head);
    total = lane_id() == 0 ? 1 : 0;
  }
  for (int64_t first = numbers.begin; first < numbers.end; first += kWarp) {
    // Lanes past the end stand in for the last key, with no weight.
    const int distance = distances[static_cast<int>(std::min(first + lane_id(), numbers.end - 1))];
    const int own_row = keys.row_of(place - distance, positions(0));
    const float product = dot_keys(&q(token, head * shape.head_dim), keys, kv_head, own_row);
    const float score =
        first + lane_id() < numbers.end ? rule(product, token, head, slope, distance).value : -INFINITY;
    const float before = peak;
    peak = reduce_lanes(fmaxf(peak, score), Largest{});
    const float shrink = exponential(before - peak);
    const float own_weight = exponential(score - peak);
    total = total * shrink + own_weight;
    each<kPacksALane>([&](int pack) { each([&](int i) { out[pack].at[i] *= shrink; }); });
    for (int turn = 0; turn < team; ++turn) {
      const int row = __shfl_sync(kAllLanes, own_row, turn, team);
      const float weight = __shfl_sync(kAllLanes, own_weight, turn, team);
      each<kPacksALane>([&](int pack) {
        if (column(pack) >= shape.value_dim) return;
        const Pack value = values.pack(row, kv_head, column(pack));
        each([&](int i) { out[pack].at[i] += weight * value.at[i]; });
      });
    }
  }

  total = reduce_lanes(total, Sum{});
  for (int apart = team; apart < kWarp; apart *= 2)  // with several teams, a lane has one pack
    each([&](int i) { out[0].at[i] += __shfl_xor_sync(kAllLanes, out[0].at[i], apart); });
  const int64_t row = (token * heads + head) * shares.count + own_share;
  if (shares.count > 1 && blockIdx.y == 0 && lane_id() == 0) {
    shares.stats(row, 0) = peak;
    shares.stats(row, 1) = total;
  }
  each<kPacksALane>([&](int pack) {
    const int64_t col = column(pack);
    if (lane_id() >= team || col >= shape.value_dim) return;
    if (shares.count > 1) return shares.sums.put(row, col, out[pack]);
    each([&](int i) { out[pack].at[i] /= total; });
    store(&y(token, head * shape.value_dim + col), shape.value_dim - col, out[pack]);
  });
}

// A block a head of a token.
template <class T>
__global__ void merge_shares_kernel(Shares shares, int64_t heads, Matrix<T> y) {
  const Range rows = Range{blockIdx.x, int64_t{blockIdx.x} + 1}.scaled(shares.count);
  const int64_t width = shares.sums.cols;
  float peak = -FLT_MAX;
  for (int64_t row = rows.begin; row < rows.end; ++row) peak = fmaxf(peak, shares.stats(row, 0));
  for_packs_of_block(width, [&](int64_t col) {
    Pack out{};
    float total = 0;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const float shrink = exponential(shares.stats(row, 0) - peak);
      const Pack term = shares.sums.pack(row, col);
      each([&](int i) { out.at[i] += shrink * term.at[i]; });
      total += shrink * shares.stats(row, 1);
    }
    each([&](int i) { out.at[i] /= total; });
    store(&y(blockIdx.x / heads, blockIdx.x % heads * width + col), width - col, out);
  });
}

// A block a token.
template <class T>
__global__ void kv_cache_write_kernel(Matrix<T> x, Matrix<int32_t> positions, Matrix<T> cache) {
  const int64_t row = positions(blockIdx.x) % cache.rows;
  for_packs_of_block(x.cols, [&](int64_t col) { cache.put(row, col, x.pack(blockIdx.x, col)); });
}

}  // namespace

void cached_attention(const Queue& queue, const AttentionShape& shape, const CachedTensors& tensors) {
  constexpr const char* kDoing = "to launch cached_attention";
  const CachedTensors& t = tensors;
  const int64_t queries = t.q.rows * shape.heads.size();
  // The host does not know the position, so it goes by the most keys that there can be.
  const int64_t count = std::max<int64_t>(1, std::min(kBusyWarps / queries, t.key_cache.rows / kLeastShare));
  const Tensor sums = Tensor::dense(queue.workspace, DType::float32, kBusyWarps, shape.value_dim);
  const Shares shares{count, sums, Tensor::dense(sums.data + sums.bytes(), DType::float32, kBusyWarps, 2)};
  with_type(t.q, [&]<class T>(T) {
    launch(kDoing, cached_attention_kernel<T>,
           blocks(ceil_div(queries * count, kWarpsABlock), ceil_div(shape.value_dim, kPartCols)),
           kWarpsABlock * kWarp, 0, queue, shape, ScoreRule<T>(shape, t.bias), t.q, t.positions,
           History<T>{t.k, t.key_cache, shape.head_dim}, History<T>{t.v, t.value_cache, shape.value_dim},
           team_for(shape.value_dim), shares, t.sinks, t.y);
    if (count == 1) return;
    launch(kDoing, merge_shares_kernel<T>, blocks(queries), threads_for(shape.value_dim), 0, queue, shares,
           shape.heads.size(), t.y);
  });
}

int64_t cached_attention_workspace_bytes(const AttentionShape& shape) {
  return kBusyWarps * (shape.value_dim + 2) * size_of(DType::float32);
}

void kv_cache_write(const Queue& queue, const Tensor& x, const Tensor& positions, const Tensor& cache) {
  const Range staying{std::max<int64_t>(0, x.rows - cache.rows), x.rows};  // so no two blocks share a row
  with_type(x, [&]<class T>(T) {
    launch("to launch kv_cache_write", kv_cache_write_kernel<T>, blocks(staying.size()), threads_for(x.cols),
           0, queue, x.row_slice(staying), positions.row_slice(staying), cache);
  });
}

}  // namespace kerf::cuda

#include "worker/kernels/cuda/attention/sweep.cuh"

// With the weights p = exp(scores - lse), dropout's factors m, and ds = p (m dy v^T - sum(dy y)) times each
// score's slope: dq = ds k, dk = ds^T q and dv = (m p)^T dy. One kernel sums over keys and another over
// queries, each working out p anew, so that no sum is shared between blocks.
namespace kerf::cuda {
namespace {

// Adds up the gradients of the lane's two queries' scores by bucket. Keys come in order and buckets never
// fall with distance, so a bucket is one run of keys: its sum stays in a register until the run ends.
template <class T>
class BucketSums {
 public:
  __device__ BucketSums(const SweepJob<T>& job, const OwnRows& own) : job_(job), own_(own) {
    if (job.d_by_bucket) bucket_[0] = bucket_[1] = job.rule.bucket_of(job.rule.last_distance());
  }

  __device__ void add(Scores& d_scores, int first_key) {
    const int nearest = own_.distance(own_.rows.begin, first_key + kTileRows - 1);
    if (nearest >= job_.rule.last_distance()) {  // as most tiles are: the first run goes on
      float sums[] = {0, 0};
      d_scores.visit([&](float d_score, int which, int /*col*/) { sums[which] += d_score; });
      each<2>([&](int which) { sum_[which] += reduce_lanes<4>(sums[which], Sum{}); });
      return;
    }
    each<kTileRows / 8>([&](int n) {
#pragma unroll 1
      for (int holder = 0; holder < 4; ++holder) {
        each<4>([&](int i) {
          add_one(i / 2, first_key + 8 * n + 2 * holder + i % 2,
                  __shfl_sync(kAllLanes, d_scores.at[n][i], holder, 4));
        });
      }
    });
  }

  __device__ void end_run(int which) {
    if (own_.speaks_for(which)) {
      T& total =
          job_.d_by_bucket(own_.token(own_row(which)), own_.head * job_.rule.bucket_count + bucket_[which]);
      total = static_cast<T>(static_cast<float>(total) + job_.rule.bias_scale * sum_[which]);
    }
    sum_[which] = 0;
  }

 private:
  __device__ void add_one(int which, int key, float d_score) {
    const int bucket = job_.rule.bucket_of(std::max(0, own_.distance(own_.element(own_row(which)), key)));
    if (bucket != bucket_[which]) end_run(which);
    bucket_[which] = bucket;
    sum_[which] += d_score;
  }

  const SweepJob<T>& job_;
  const OwnRows& own_;
  int bucket_[2] = {};
  float sum_[2] = {};
};

// What a block that owns keys needs of each query.
struct alignas(16) QueryFacts {
  float lse;
  float overlap;  // sum(dy y)
  int32_t first_key;
  int32_t end_key;
};
// And for biases and dropout. Worked out where they are used, these would take more registers than there are.
struct alignas(16) MoreQueryFacts {
  int64_t token;
  int32_t place;
  uint32_t dropout_key;
};
constexpr int64_t kQueryFactsBytes = sizeof(QueryFacts) + sizeof(MoreQueryFacts);

// In the workspace, in the order of lse.
struct AllFacts {
  QueryFacts* facts;
  MoreQueryFacts* more;
};

// A block owns queries. It also leaves their facts for the other kernel.
template <class T, int kCols, bool kPlain>
__global__ void query_grad_kernel(SweepJob<T> job, const float* all_lse, AllFacts all) {
  const AttentionShape& shape = job.shape;
  const OwnRows own(job.template known_sweep<kPlain>(), {shape.first_query, shape.seq_len},
                    shape.heads.size(), true);
  if (own.rows.empty()) return;
  const Visibility seen(own, job.visible);
  const OwnQueries<T, kPlain> rule(job, own);
  const Tile<T> queries{shared_memory<T>(), Tile<T>::depth_for(shape.head_dim)};
  const Tile<T> d_outs = queries.after(OwnRows::capacity(), shape.value_dim);
  const Tile<T> stages = d_outs.after(OwnRows::capacity(), shape.head_dim);
  queries.start_filling(OwnRows::capacity(), job.q, own.tokens_of(own.rows), own.head, shape.head_dim);
  d_outs.start_filling(OwnRows::capacity(), job.dy, own.tokens_of(own.rows), own.head, shape.value_dim);

  float lse[2];
  float overlap[] = {0, 0};
  each<2>([&](int which) {
    const int64_t token = own.token(own_row(which));
    for_packs(shape.value_dim, lane_id() % 4, 4, [&](int64_t col) {
      const Pack out = load(&job.y(token, own.head * shape.value_dim + col), shape.value_dim - col);
      const Pack d_out = load(&job.dy(token, own.head * shape.value_dim + col), shape.value_dim - col);
      each([&](int i) { overlap[which] += out.at[i] * d_out.at[i]; });
    });
    overlap[which] = reduce_lanes<4>(overlap[which], Sum{});
    const int64_t index = own.lse_index(shape, own.head, own.element(own_row(which)));
    lse[which] = all_lse[index];
    if (!own.speaks_for(which)) return;
    all.facts[index] = {lse[which], overlap[which], seen.begin[which], seen.end[which]};
    if (!kPlain) all.more[index] = {token, static_cast<int32_t>(token - own.start), rule.dropout_keys[which]};
  });

  Sums<kCols> d_queries;
  if (!kPlain && job.goes_on) own.read(d_queries, shape.head_dim, job.dq);
  const bool sums_buckets = !kPlain && job.d_by_bucket && blockIdx.y == 0;
  BucketSums<T> by_bucket(job, own);
  for_key_tiles(job, own, seen, stages, [&](int first_key, Tile<T> keys, Tile<T> values) {
    // Each of the two turns into the gradient that it is named for.
    Scores d_products = dot_rows(queries.of_warp(), keys);
    Scores d_scores = dot_rows(d_outs.of_warp(), values);
    d_products.visit_with(d_scores, [&](float& product, float& d_weight, int which, int col) {
      const int key = first_key + col;
      const bool is_seen = seen.sees(which, key);
      const Point score = kPlain || is_seen ? rule.score(product, which, key) : Point{};
      const float weight = exponential(score.value - lse[which]);
      d_weight = is_seen ? weight * (rule.kept(which, key) * d_weight - overlap[which]) : 0;
      product = d_weight * score.slope;
    });
    if (sums_buckets) by_bucket.add(d_scores, first_key);
    mix_rows(d_queries, d_products, keys);
  });
  if (sums_buckets) each<2>([&](int which) { by_bucket.end_run(which); });
  own.write(d_queries, shape.head_dim, job.dq);
}

// The queries that may meet any of the block's keys. Those of later documents do not.
template <class T>
__device__ Range queries_in_reach(const SweepJob<T>& job, const OwnRows& own) {
  const Sweep& sweep = own.sweep;
  const int64_t end = std::min(job.shape.seq_len, own.place_of(own.rows.end - 1) + sweep.distances.end);
  const int64_t begin = std::max(job.shape.first_query, own.place_of(own.rows.begin) + sweep.distances.begin);
  Range reach{sweep.before(begin, own.strand), sweep.before(end, own.strand)};
  for (int64_t least = reach.begin; !job.shape.causal && least < reach.end;) {
    const int64_t middle = (least + reach.end) / 2;
    if (keys_met(own, job.visible, middle).begin < own.rows.end) {
      least = middle + 1;
    } else {
      reach.end = middle;
    }
  }
  return reach;
}

// With few KV heads, a block for each would leave much of the card idle. Their query heads are then dealt to
// `count` blocks, each of which writes its terms of dk and dv: [count * tokens, as dk or dv].
struct HeadSplits {
  int count;
  Matrix<float> dk, dv;
};

// A block owns keys, and meets the queries of its share of the heads that use them. Scores are transposed
// here.
template <class T, int kCols, bool kPlain>
__global__ void key_grad_kernel(SweepJob<T> job, AllFacts all, HeadSplits splits) {
  const AttentionShape& shape = job.shape;
  OwnRows own(job.template known_sweep<kPlain>(), {0, shape.seq_len}, shape.kv_heads().size() * splits.count,
              false);
  if (own.rows.empty()) return;
  const auto split = static_cast<int>(own.head % splits.count);
  own.head /= splits.count;
  constexpr int kStagedRows = kStages<T> * kTileRows;
  const Tile<T> keys{shared_memory<T>(), Tile<T>::depth_for(shape.head_dim)};
  const Tile<T> values = keys.after(OwnRows::capacity(), shape.value_dim);
  const Tile<T> queries = values.after(OwnRows::capacity(), shape.head_dim);
  const Tile<T> d_outs = queries.after(kStagedRows, shape.value_dim);
  auto* facts = reinterpret_cast<QueryFacts*>(d_outs.row(kStagedRows));
  auto* more_facts = reinterpret_cast<MoreQueryFacts*>(facts + kStagedRows);
  keys.start_filling(OwnRows::capacity(), job.k, own.tokens_of(own.rows), own.head, shape.head_dim);
  values.start_filling(OwnRows::capacity(), job.v, own.tokens_of(own.rows), own.head, shape.value_dim);

  Sums<kCols> d_keys;
  Sums<kCols> d_values;
  if (!kPlain && job.goes_on && splits.count == 1) {
    own.read(d_keys, shape.head_dim, job.dk);
    own.read(d_values, shape.value_dim, job.dv);
  }
  const Range group = shape.heads_of(own.head);
  const Range dealt = share(group.size(), splits.count, split).shifted(group.begin);
  const auto first_head = static_cast<int>(dealt.begin);
  const auto heads = static_cast<int>(dealt.size());
  const Range reach = queries_in_reach(job, own);
  const auto first_query = static_cast<int>(reach.begin);
  const auto query_count = static_cast<int>(std::max<int64_t>(0, reach.size()));
  const auto fetch = [&](int tile, int stage) {
    const int head = first_head + tile % heads;
    const Range met = block(query_count, kTileRows, tile / heads).shifted(first_query);
    queries.stage(stage).start_filling(kTileRows, job.q, own.tokens_of(met), head, shape.head_dim);
    d_outs.stage(stage).start_filling(kTileRows, job.dy, own.tokens_of(met), head, shape.value_dim);
    if (warp_id() > 0) return;
    const int slot = stage * kTileRows + lane_id();
    if (lane_id() < met.size()) {
      const int64_t index = own.lse_index(shape, head, met.begin + lane_id());
      start_copy(&facts[slot], &all.facts[index]);
      if (!kPlain) start_copy(&more_facts[slot], &all.more[index]);
    } else {
      facts[slot] = {};
    }
  };
  pipeline_tiles<T>(
      static_cast<int>(ceil_div(query_count, kTileRows)) * heads, fetch, [&](int tile, int stage) {
        const int head = first_head + tile % heads;
        const float slope = kPlain ? 0 : job.rule.slope_of(head);
        // Each of the two turns into what it is named for.
        Scores weights = dot_rows(keys.of_warp(), queries.stage(stage));
        Scores d_products = dot_rows(values.of_warp(), d_outs.stage(stage));
        weights.visit_with(d_products, [&](float& product, float& d_weight, int which, int query) {
          const QueryFacts fact = facts[stage * kTileRows + query];
          const int key = static_cast<int>(own.rows.begin) + own_row(which);
          const bool is_seen = fact.first_key <= key && key < fact.end_key;
          Point score{product * shape.scale, shape.scale};
          float kept = 1;
          if (!kPlain && is_seen) {
            const MoreQueryFacts more = more_facts[stage * kTileRows + query];
            const auto place = static_cast<int>(own.place_of(key));
            score = job.rule(product, more.token, head, slope, more.place - place);
            kept = job.kept(more.dropout_key, place);
          }
          const float weight = is_seen ? exponential(score.value - fact.lse) : 0;
          product = weight * kept;
          d_weight = score.slope * weight * (kept * d_weight - fact.overlap);
        });
        mix_rows(d_values, weights, d_outs.stage(stage));
        mix_rows(d_keys, d_products, queries.stage(stage));
      });
  if (splits.count == 1) {
    own.write(d_keys, shape.head_dim, job.dk);
    own.write(d_values, shape.value_dim, job.dv);
  } else {
    own.start += split * job.k.rows;
    own.write(d_keys, shape.head_dim, splits.dk);
    own.write(d_values, shape.value_dim, splits.dv);
  }
}

// A block a token.
template <class T>
__global__ void add_splits_kernel(Matrix<float> terms, bool goes_on, Matrix<T> total) {
  for_packs_of_block(total.cols, [&](int64_t col) {
    Pack sum = goes_on ? total.pack(blockIdx.x, col) : Pack{};
    for (int64_t row = blockIdx.x; row < terms.rows; row += total.rows) sum += terms.pack(row, col);
    total.put(blockIdx.x, col, sum);
  });
}

// Two blocks fit on an SM, and their work is uneven, so it takes some four for each to keep them all busy.
int count_splits(const Queue& queue, const AttentionShape& shape, int64_t tokens) {
  const int64_t blocks = shape.kv_heads().size() * ceil_div(tokens, int64_t{4} * kWarpRows);
  return static_cast<int>(
      std::min({ceil_div(int64_t{4} * queue.sm_count, blocks), shape.group, shape.heads.size()}));
}

}  // namespace

int64_t attention_workspace_bytes(const Queue& queue, const AttentionShape& shape,
                                  const AttentionTensors& like) {
  if (!like.dy) return like.lse.bytes();
  const int splits = count_splits(queue, shape, like.k.rows);
  return like.lse.size() * kQueryFactsBytes +
         (splits == 1 ? 0 : splits * (like.dk.size() + like.dv.size()) * size_of(DType::float32));
}

void attention_grad(const Queue& queue, const AttentionShape& shape, const AttentionTensors& tensors) {
  auto* facts = reinterpret_cast<QueryFacts*>(queue.workspace);
  const AllFacts all{facts, reinterpret_cast<MoreQueryFacts*>(facts + tensors.lse.size())};
  const int splits = count_splits(queue, shape, tensors.k.rows);
  const int64_t rows = splits == 1 ? 0 : splits * tensors.k.rows;
  const Tensor dk_terms = Tensor::dense(all.more + tensors.lse.size(), DType::float32, rows, tensors.dk.cols);
  const Tensor dv_terms = Tensor::dense(dk_terms.row(rows), DType::float32, rows, tensors.dv.cols);
  if (tensors.d_by_bucket) add(queue, {}, tensors.d_by_bucket);  // zeros
  with_variant(shape, tensors, [&]<class T, int kCols, bool kPlain>() {
    for (int index = 0; index < shape.sweeps(); ++index) {
      const SweepJob<T> job(shape, index, tensors);
      launch_sweep<T, kCols>("to launch query_grad", query_grad_kernel<T, kCols, kPlain>, queue,
                             {shape.heads.size(), shape.head_dim, true, shape.query_len()}, job,
                             tensors.lse.row(0), all);
      launch_sweep<T, kCols>("to launch key_grad", key_grad_kernel<T, kCols, kPlain>, queue,
                             {shape.kv_heads().size() * splits, std::max(shape.head_dim, shape.value_dim),
                              true, shape.seq_len, kTileRows * kQueryFactsBytes},
                             job, all, HeadSplits{splits, dk_terms, dv_terms});
      if (splits == 1) continue;
      for (const auto& [terms, total] : {std::pair{dk_terms, tensors.dk}, {dv_terms, tensors.dv}}) {
        launch("to launch add_splits", add_splits_kernel<T>, blocks(total.rows), threads_for(total.cols), 0,
               queue, terms, job.goes_on, total);
      }
    }
  });
}

}  // namespace kerf::cuda

#include <cfloat>
#include <cmath>

#include "worker/kernels/cuda/attention/sweep.cuh"

namespace kerf::cuda {
namespace {

// A block owns queries, and keeps an online softmax over the tiles of keys. To a second sweep, the first's y
// is one more value, with earlier_lse as its score.
template <class T, int kCols, bool kPlain>
__global__ void attention_kernel(SweepJob<T> job, const float* earlier_lse, float* lse) {
  const AttentionShape& shape = job.shape;
  const OwnRows own(job.template known_sweep<kPlain>(), {shape.first_query, shape.seq_len},
                    shape.heads.size(), true);
  if (own.rows.empty()) return;
  const Visibility seen(own, job.visible);
  const OwnQueries<T, kPlain> rule(job, own);
  const Tile<T> queries{shared_memory<T>(), Tile<T>::depth_for(shape.head_dim)};
  const Tile<T> stages = queries.after(OwnRows::capacity(), shape.head_dim);
  queries.start_filling(OwnRows::capacity(), job.q, own.tokens_of(own.rows), own.head, shape.head_dim);
  const auto lse_index = [&](int which) {
    return own.lse_index(shape, own.head, own.element(own_row(which)));
  };

  Sums<kCols> out;
  float peak[] = {-FLT_MAX, -FLT_MAX};  // finite: a row may see nothing in its first tiles
  float total[] = {0, 0};               // of this lane's columns
  if (!kPlain && job.goes_on) {
    own.read(out, shape.value_dim, job.y);
    each<2>([&](int which) {
      peak[which] = earlier_lse[lse_index(which)];
      total[which] = lane_id() % 4 == 0 ? 1 : 0;
    });
  }
  for_key_tiles(job, own, seen, stages, [&](int first_key, Tile<T> keys, Tile<T> values) {
    Scores scores = dot_rows(queries.of_warp(), keys);
    float shrink[] = {peak[0], peak[1]};
    scores.visit([&](float& score, int which, int col) {
      score = seen.sees(which, first_key + col) ? rule.score(score, which, first_key + col).value : -INFINITY;
      peak[which] = fmaxf(peak[which], score);
    });
    each<2>([&](int which) {
      peak[which] = reduce_lanes<4>(peak[which], Largest{});
      shrink[which] = exponential(shrink[which] - peak[which]);
      total[which] *= shrink[which];
    });
    scores.visit([&](float& score, int which, int col) {
      score = exponential(score - peak[which]);
      total[which] += score;
      score *= rule.kept(which, first_key + col);
    });
    out.visit([&](float& sum, int which, int /*col*/) { sum *= shrink[which]; });
    mix_rows(out, scores, values);
  });

  each<2>([&](int which) {
    total[which] = reduce_lanes<4>(total[which], Sum{});
    if (own.speaks_for(which)) lse[lse_index(which)] = peak[which] + logf(total[which]);
    total[which] = 1 / total[which];
  });
  out.visit([&](float& sum, int which, int /*col*/) { sum *= total[which]; });
  own.write(out, shape.value_dim, job.y);
}

}  // namespace

void attention(const Queue& queue, const AttentionShape& shape, const AttentionTensors& tensors) {
  // A first sweep's lse stays apart: the blocks with a head's other columns read it while one writes the
  // last.
  auto* earlier_lse = reinterpret_cast<float*>(queue.workspace);
  with_variant(shape, tensors, [&]<class T, int kCols, bool kPlain>() {
    for (int index = 0; index < shape.sweeps(); ++index) {
      launch_sweep<T, kCols>("to launch attention", attention_kernel<T, kCols, kPlain>, queue,
                             {shape.heads.size(), shape.value_dim, false, shape.query_len()},
                             SweepJob<T>(shape, index, tensors), earlier_lse,
                             index + 1 < shape.sweeps() ? earlier_lse : tensors.lse.row(0));
    }
  });
}

}  // namespace kerf::cuda

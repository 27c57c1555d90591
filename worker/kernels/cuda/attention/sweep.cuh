#pragma once

#include "worker/kernels/cuda/attention/scores.cuh"
#include "worker/kernels/cuda/tiles.cuh"

// How our own attention kernels share out one Sweep. Rows and tiles count a strand's elements, so strided
// keys make dense tiles. Each kernel has a variant, kPlain, for one sweep with no cap, bias or dropout.
namespace kerf::cuda {

// A chunk's queries, addressed by their places as its keys are. The rows before the first are never touched.
inline Tensor by_place(const AttentionShape& shape, const Tensor& rows) {
  return rows ? rows.row_slice({-shape.first_query, rows.rows}) : rows;
}

// What a kernel is given.
template <class T>
struct SweepJob {
  AttentionShape shape;
  Sweep sweep;
  bool goes_on;  // from the results of an earlier sweep
  ScoreRule<T> rule;
  Matrix<T> q, k, v, y, dy, dq, dk, dv, d_by_bucket;
  Matrix<int32_t> visible, noise;

  SweepJob(const AttentionShape& whole, int index, const AttentionTensors& t)
      : shape(whole),
        sweep(whole.sweep(index)),
        goes_on(index > 0),
        rule(whole, {t.bias.slopes, t.bias.buckets, by_place(whole, t.bias.by_bucket)}),
        q(by_place(whole, t.q)),
        k(t.k),
        v(t.v),
        y(by_place(whole, t.y)),
        dy(by_place(whole, t.dy)),
        dq(by_place(whole, t.dq)),
        dk(t.dk),
        dv(t.dv),
        d_by_bucket(by_place(whole, t.d_by_bucket)),
        visible(by_place(whole, t.visible_keys)),
        noise(by_place(whole, t.noise)) {}

  // With a step that the compiler knows, the strands' arithmetic goes away.
  template <bool kPlain>
  __device__ Sweep known_sweep() const {
    return {kPlain ? 1 : sweep.step, sweep.distances};
  }
  __device__ uint32_t dropout_key(int64_t token, int64_t head) const {
    return shape.dropout ? shape.dropout.row_key(noise(token), shape.heads.begin + head) : 0;
  }
  __device__ float kept(uint32_t dropout_key, int64_t key_place) const {
    return shape.dropout ? shape.dropout.factor(dropout_key, key_place) : 1;
  }
};

// A block's own rows: up to 16 a warp, of one strand of one sequence, and one head.
struct OwnRows {
  Sweep sweep;
  int64_t start;  // the sequence's first token
  int64_t head;
  int64_t strand;
  Range rows;  // empty where a strand is shorter than the first

  // Blocks start roughly in order. Late queries and early keys have the most work, so they come first, lest
  // the card wait for them at the end: but only within a few strands, whose keys the cache can hold.
  __device__ OwnRows(const Sweep& whole, Range places, int64_t heads, bool late_first) : sweep(whole) {
    constexpr unsigned kTogether = 16;
    const auto blocks = static_cast<unsigned>(ceil_div(sweep.before(places.size(), 0), capacity()));
    const unsigned first = blockIdx.x / (kTogether * blocks) * kTogether;
    const unsigned left = gridDim.x / blocks - first;
    const unsigned together = left < kTogether ? left : kTogether;
    const unsigned index = (blockIdx.x - first * blocks) / together;
    const int64_t number = first + (blockIdx.x - first * blocks) % together;
    strand = number % sweep.step;
    head = number / sweep.step % heads;
    start = number / sweep.step / heads * places.end;
    const int64_t skipped = sweep.before(places.begin, strand);
    rows =
        block(sweep.before(places.end, strand) - skipped, capacity(), late_first ? blocks - 1 - index : index)
            .shifted(skipped);
  }

  __device__ static int capacity() { return static_cast<int>(blockDim.x) / kWarp * kWarpRows; }
  __device__ int64_t place_of(int64_t element) const { return strand + element * sweep.step; }
  __device__ Tokens tokens_of(Range elements) const {
    return {start + place_of(elements.begin), sweep.step, elements.size()};
  }
  __device__ int distance(int64_t query, int64_t key) const {
    return static_cast<int>(query - key) * static_cast<int>(sweep.step);
  }
  // Where a query's number lies in lse, or in anything of its form.
  __device__ int64_t lse_index(const AttentionShape& shape, int64_t query_head, int64_t query) const {
    return start * shape.heads.size() + query_head * shape.query_len() + place_of(query) - shape.first_query;
  }

  __device__ bool has(int row) const { return row < rows.size(); }
  // Rows past the strand's end stand in for its last, and are never written.
  __device__ int64_t element(int row) const { return std::min(rows.begin + row, rows.end - 1); }
  __device__ int64_t token(int row) const { return start + place_of(element(row)); }
  // One of the lanes that hold the row, in one of the blocks that do.
  __device__ bool speaks_for(int which) const {
    return blockIdx.y == 0 && lane_id() % 4 == 0 && has(own_row(which));
  }

  // These two move the block's columns of its head.
  template <class T, int kCols>
  __device__ void read(Sums<kCols>& sums, int64_t head_dim, const Matrix<T>& in) const {
    visit(sums, head_dim, in, [](float& sum, T& element) { sum = static_cast<float>(element); });
  }
  template <class T, int kCols>
  __device__ void write(Sums<kCols>& sums, int64_t head_dim, const Matrix<T>& out) const {
    visit(sums, head_dim, out, [](float& sum, T& element) { element = static_cast<T>(sum); });
  }

 private:
  template <class T, int kCols, class Body>
  __device__ void visit(Sums<kCols>& sums, int64_t head_dim, const Matrix<T>& matrix,
                        const Body& body) const {
    const auto first = [&](int which) {
      return &matrix(token(own_row(which)), head * head_dim + first_column<kCols>());
    };
    const auto count = [&](int which) {
      return has(own_row(which)) ? static_cast<int>(head_dim) - first_column<kCols>() : 0;
    };
    T* const firsts[] = {first(0), first(1)};
    const int counts[] = {count(0), count(1)};
    sums.visit([&](float& sum, int which, int col) {
      if (col < counts[which]) body(sum, firsts[which][col]);
    });
  }
};

// The keys that one of a strand's queries meets.
__device__ inline Range keys_met(const OwnRows& own, const Matrix<int32_t>& visible, int64_t query) {
  const int64_t place = own.place_of(query);
  return own.sweep.keys_for(place, {visible(own.start + place, 0), visible(own.start + place, 1)});
}

// Which keys a block's queries meet.
struct Visibility {
  int begin[2];  // for the lane's two rows
  int end[2];
  Range by_warp;
  Range by_block;

  __device__ Visibility(const OwnRows& own, const Matrix<int32_t>& visible) {
    const auto span = [&](int first, int count) {
      int least = INT32_MAX;
      int most = 0;
      for (int row = first + lane_id(); row < first + count; row += kWarp) {
        const Range keys = keys_met(own, visible, own.element(row));
        least = std::min(least, static_cast<int>(keys.begin));
        most = std::max(most, static_cast<int>(keys.end));
      }
      return Range{-reduce_lanes(-least, Largest{}), reduce_lanes(most, Largest{})};
    };
    by_warp = span(warp_id() * kWarpRows, kWarpRows);
    by_block = span(0, OwnRows::capacity());
    each<2>([&](int which) {
      const Range keys = keys_met(own, visible, own.element(own_row(which)));
      begin[which] = static_cast<int>(keys.begin);
      end[which] = static_cast<int>(keys.end);
    });
  }

  __device__ bool sees(int which, int key) const { return begin[which] <= key && key < end[which]; }
};

// The scores and dropout of the lane's two queries, in a block that owns queries.
template <class T, bool kPlain>
struct OwnQueries {
  const SweepJob<T>& job;
  const OwnRows& own;
  float slope = 0;
  uint32_t dropout_keys[2] = {};

  __device__ OwnQueries(const SweepJob<T>& given, const OwnRows& rows) : job(given), own(rows) {
    if constexpr (!kPlain) {
      slope = job.rule.slope_of(own.head);
      each<2>([&](int which) { dropout_keys[which] = job.dropout_key(own.token(own_row(which)), own.head); });
    }
  }

  __device__ Point score(float product, int which, int key) const {
    if constexpr (kPlain) return {product * job.rule.scale, job.rule.scale};
    const int row = own_row(which);
    return job.rule(product, own.token(row), own.head, slope, own.distance(own.element(row), key));
  }
  __device__ float kept(int which, int key) const {
    return kPlain ? 1 : job.kept(dropout_keys[which], own.place_of(key));
  }
};

// Loads each tile of keys and values that a block's queries meet, in order, and calls body(first key, keys,
// values) in the warps that do. Their stages lie from `keys` on.
template <class T, class Body>
__device__ void for_key_tiles(const SweepJob<T>& job, const OwnRows& own, const Visibility& seen,
                              Tile<T> keys, const Body& body) {
  const Tile<T> values = keys.after(kStages<T> * kTileRows, job.shape.value_dim);
  const int64_t kv_head = job.shape.kv_head_of(own.head);
  const auto keys_in = [&](int tile) {
    return block(seen.by_block.size(), kTileRows, tile).shifted(seen.by_block.begin);
  };
  pipeline_tiles<T>(
      static_cast<int>(ceil_div(seen.by_block.size(), kTileRows)),
      [&](int tile, int stage) {
        const Tokens tokens = own.tokens_of(keys_in(tile));
        keys.stage(stage).start_filling(kTileRows, job.k, tokens, kv_head, job.shape.head_dim);
        values.stage(stage).start_filling(kTileRows, job.v, tokens, kv_head, job.shape.value_dim);
      },
      [&](int tile, int stage) {
        if (!intersect(keys_in(tile), seen.by_warp).empty())
          body(static_cast<int>(keys_in(tile).begin), keys.stage(stage), values.stage(stage));
      });
}

// What a kernel's blocks own.
struct Ownership {
  int64_t heads;
  int64_t cols;             // of a head's sums, which the grid's y cuts into parts
  bool holds_values;        // whether its own rows have a tile as wide as v, beside that as wide as k
  int64_t places;           // of each sequence
  int64_t extra_bytes = 0;  // in each stage
};

// Wide heads get fewer warps, so that they fit in shared memory.
template <class T, int kCols, class Kernel, class... Arguments>
void launch_sweep(const char* doing, Kernel kernel, const Queue& queue, const Ownership& owned,
                  const SweepJob<T>& job, const Arguments&... arguments) {
  const auto row_bytes = [](int64_t dim) {
    return Tile<T>::pitch_for(Tile<T>::depth_for(dim)) * int64_t{sizeof(T)};
  };
  const int64_t key_bytes = row_bytes(job.shape.head_dim);
  const int64_t value_bytes = row_bytes(job.shape.value_dim);
  const auto bytes = [&](int64_t warps) {
    return warps * kWarpRows * (key_bytes + (owned.holds_values ? value_bytes : 0)) +
           kStages<T> * (kTileRows * (key_bytes + value_bytes) + owned.extra_bytes);
  };
  const int64_t longest = job.sweep.before(owned.places, 0);
  int warps = 4;
  while (warps > 1 && (bytes(warps) > queue.shared_bytes || longest <= int64_t{warps / 2} * kWarpRows))
    warps /= 2;
  const int64_t strands = job.k.rows / job.shape.seq_len * owned.heads * job.sweep.step;
  launch(doing, kernel,
         blocks(strands * ceil_div(longest, int64_t{warps} * kWarpRows), ceil_div(owned.cols, kCols)),
         warps * kWarp, bytes(warps), queue, job, arguments...);
}

// Calls body.operator()<T, kCols, kPlain>() for the variant that suits the op.
template <class Body>
void with_variant(const AttentionShape& shape, const AttentionTensors& tensors, const Body& body) {
  const bool is_plain = shape.sweeps() == 1 && shape.cap == 0 && !shape.dropout && !tensors.bias.slopes &&
                        !tensors.bias.by_bucket;
  const auto choose = [&]<class T, int kCols>() {
    if (is_plain) return body.template operator()<T, kCols, true>();
    body.template operator()<T, kCols, false>();
  };
  with_type(tensors.q, [&]<class T>(T) {
    // Float32's matmuls need more registers, which leaves no room for the wider sums.
    if constexpr (std::is_same_v<T, Bf16>) {
      if (std::max(shape.head_dim, shape.value_dim) > 64) return choose.template operator()<T, 128>();
    }
    choose.template operator()<T, 64>();
  });
}

}  // namespace kerf::cuda

#pragma once

#include <algorithm>

#include "worker/kernels/cuda/packs.cuh"

// The parts of our own matmuls. In attention, each warp owns 16 rows (queries, or keys) and meets the other
// side a tile of 32 at a time, so memory is linear in the sequence. Sums lie in registers in the tensor
// cores' layout for both types: bf16 uses those cores, and float32 plain multiply-adds, since TF32 would
// round its inputs.
namespace kerf::cuda {

inline constexpr int kWarpRows = 16;
inline constexpr int kTileRows = 32;

// A warp's [16, kCols] matrix. Lane 4 g + t has rows g and g + 8, at columns 2t and 2t + 1 of every eight.
template <int kCols>
struct Sums {
  float at[kCols / 8][4] = {};

  // Calls body(element, which of the lane's two rows, column).
  template <class Body>
  __device__ void visit(const Body& body) {
    each<kCols / 2>([&](int i) { body(at[i / 4][i % 4], i % 4 / 2, column(i)); });
  }

  // Calls body(element, the other's element, which row, column).
  template <class Body>
  __device__ void visit_with(Sums& other, const Body& body) {
    each<kCols / 2>([&](int i) { body(at[i / 4][i % 4], other.at[i / 4][i % 4], i % 4 / 2, column(i)); });
  }

  __device__ static int column(int element) { return 8 * (element / 4) + 2 * (lane_id() % 4) + element % 2; }
};
using Scores = Sums<kTileRows>;

// The row of the block that is the lane's first or second.
__device__ inline int own_row(int which) {
  return warp_id() * kWarpRows + lane_id() / 4 + 8 * which;
}

// Evenly spaced tokens.
struct Tokens {
  int64_t first;
  int64_t step;
  int64_t count;

  __device__ int64_t operator[](int index) const { return first + index * step; }
};

// Head vectors in shared memory, zero-padded to `depth`. Rows are 16 bytes longer, which spreads them over
// banks.
template <class T>
struct Tile {
  T* data;
  int depth;

  static constexpr int depth_for(int64_t head_dim) { return static_cast<int>(round_up(head_dim, 16)); }
  static constexpr int pitch_for(int depth) { return depth + 16 / static_cast<int>(sizeof(T)); }

  __device__ T* row(int index) const { return data + static_cast<ptrdiff_t>(index * pitch_for(depth)); }
  __device__ Tile of_warp() const { return {row(warp_id() * kWarpRows), depth}; }
  __device__ Tile stage(int index) const { return {row(index * kTileRows), depth}; }
  // The tile that follows this one's rows in memory.
  __device__ Tile after(int rows, int64_t head_dim) const { return {row(rows), depth_for(head_dim)}; }

  // The whole block starts to fill `rows` rows from one head of some tokens, and with zeros past those.
  __device__ void start_filling(int rows, const Matrix<T>& source, Tokens tokens, int64_t head,
                                int64_t head_dim) const {
    const int packs = depth / kPack;
    for (auto item = static_cast<int>(threadIdx.x); item < rows * packs;
         item += static_cast<int>(blockDim.x)) {
      const int index = item / packs;
      const int col = item % packs * kPack;
      T* to = row(index) + col;
      if (index >= tokens.count || col >= head_dim) {
        store(to, kPack, Pack{});
        continue;
      }
      const T* from = &source(tokens[index], head * head_dim + col);
      if (is_whole_pack(from, head_dim - col)) {
        constexpr int kAtOnce = 16 / sizeof(T);
        for (int part = 0; part < kPack; part += kAtOnce) start_copy(to + part, from + part);
      } else {
        store(to, kPack, load(from, head_dim - col));
      }
    }
  }

  // This lane's address for load_quarters, in the block of 16 by 16 that starts there.
  __device__ const T* corner(int first_row, int first_col) const {
    return row(first_row + lane_id() % 16) + first_col + (lane_id() < 16 ? 0 : 8);
  }
};

// How many copies of the tiles that pass by a block has. Two of float32's widest would not fit on an A100.
template <class T>
inline constexpr int kStages = std::is_same_v<T, Bf16> ? 2 : 1;

// Calls fetch(tile, stage), which starts its loads, and later use(tile, stage), for each of `count` tiles.
// With two stages, a tile is loaded while the one before it is used. Loads started earlier arrive with the
// first.
template <class T, class Fetch, class Use>
__device__ void pipeline_tiles(int count, const Fetch& fetch, const Use& use) {
  constexpr int kAhead = kStages<T> - 1;
  if (kAhead > 0 && count > 0) fetch(0, 0);
  for (int tile = 0; tile < count; ++tile) {
    if constexpr (kAhead == 0) {
      __syncthreads();
      fetch(tile, 0);
    }
    wait_for_copies();
    __syncthreads();  // every warp has also left the other stage
    if (kAhead > 0 && tile + 1 < count) fetch(tile + 1, (tile + 1) % kStages<T>);
    use(tile, tile % kStages<T>);
  }
  wait_for_copies();
}

// own [16, depth] times the transpose of tile [32, depth].
__device__ inline Scores dot_rows(Tile<float> own, Tile<float> tile) {
  Scores scores;
  for (int col = 0; col < own.depth; col += 4) {
    const auto four = [&](const float* row) { return *reinterpret_cast<const float4*>(row + col); };
    const float4 mine[] = {four(own.row(lane_id() / 4)), four(own.row(lane_id() / 4 + 8))};
    scores.visit([&](float& sum, int which, int other) {
      const float4 a = mine[which];
      const float4 b = four(tile.row(other));
      sum += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
    });
  }
  return scores;
}

__device__ inline Scores dot_rows(Tile<Bf16> own, Tile<Bf16> tile) {
  Scores scores;
  for (int col = 0; col < own.depth; col += 16) {
    uint32_t a[4];
    load_quarters<false>(a, own.corner(0, col));
    each<kTileRows / 16>([&](int part) {
      uint32_t b[4];
      load_quarters<false>(b, tile.corner(16 * part, col));
      multiply_fragments(scores.at[part + part], a, {b[0], b[2]});
      multiply_fragments(scores.at[part + part + 1], a, {b[1], b[3]});
    });
  }
  return scores;
}

// Registers cannot hold the sums of a very wide head, so the grid's y cuts heads into parts of kCols columns.
template <int kCols>
__device__ int first_column() {
  return static_cast<int>(blockIdx.y) * kCols;
}

// sums += weights [16, 32] times this block's columns of tile [32, depth].
template <int kCols>
__device__ void mix_rows(Sums<kCols>& sums, const Scores& weights, Tile<float> tile) {
  const int cols = tile.depth - first_column<kCols>();
  each<kTileRows / 8>([&](int n) {
#pragma unroll 1
    for (int holder = 0; holder < 4; ++holder) {
      each<2>([&](int i) {
        const float weight[] = {__shfl_sync(kAllLanes, weights.at[n][i], holder, 4),
                                __shfl_sync(kAllLanes, weights.at[n][2 + i], holder, 4)};
        const float* row = tile.row(8 * n + 2 * holder + i) + first_column<kCols>();
        sums.visit([&](float& sum, int which, int col) {
          if (col < cols) sum += weight[which] * row[col];
        });
      });
    }
  });
}

template <int kCols>
__device__ void mix_rows(Sums<kCols>& sums, const Scores& weights, Tile<Bf16> tile) {
  each<kTileRows / 16>([&](int part) {
    // Two neighbouring results have the layout of one left factor.
    const float(&left)[4] = weights.at[part + part];
    const float(&right)[4] = weights.at[part + part + 1];
    const uint32_t a[] = {pair_of_bf16(left[0], left[1]), pair_of_bf16(left[2], left[3]),
                          pair_of_bf16(right[0], right[1]), pair_of_bf16(right[2], right[3])};
    each<kCols / 16>([&](int n) {
      const int col = first_column<kCols>() + 16 * n;
      if (col >= tile.depth) return;
      uint32_t b[4];
      load_quarters<true>(b, tile.corner(16 * part, col));
      multiply_fragments(sums.at[n + n], a, {b[0], b[1]});
      multiply_fragments(sums.at[n + n + 1], a, {b[2], b[3]});
    });
  });
}

}  // namespace kerf::cuda

#include "worker/kernels/cuda/experts/kernels.h"
#include "worker/kernels/cuda/tiles.cuh"

// cuBLASLt must be told each matmul's size on the host, so this one is our own. A block makes a square of one
// expert's result at a time, over the whole depth, and each of its eight warps 32 rows by 64 columns of that.
namespace kerf::cuda {
namespace {

using Writes = GroupedMatmul::Writes;

constexpr int kSide = 128;
constexpr int kBlockThreads = 256;
constexpr int kWarpCols = 64;
template <class T>
constexpr int kDepth = std::is_same_v<T, Bf16> ? 64 : 32;  // of a step

// A factor's part of one step, in shared memory: [kSide, kDepth], or that transposed.
template <class T, bool kTransposed>
struct Factor {
  static constexpr int kRows = kTransposed ? kDepth<T> : kSide;
  static constexpr int kCols = kTransposed ? kSide : kDepth<T>;
  static constexpr int kElements = kRows * Tile<T>::pitch_for(kCols);

  Tile<T> tile;

  __device__ Factor(T* memory, int stage) : tile{memory + static_cast<ptrdiff_t>(stage * kElements), kCols} {}

  // From these of the factor's rows, as it is before any transposing, and these terms of the sums.
  __device__ void start_filling(Matrix<T> source, Range rows, Range terms) const {
    const Range down = kTransposed ? terms : rows;
    const Range across = kTransposed ? rows : terms;
    source.data += across.begin;
    tile.start_filling(kRows, source, {down.begin, 1, down.size()}, 0, across.size());
  }

  __device__ float operator()(int row, int term) const {
    return kTransposed ? tile.row(term)[row] : tile.row(row)[term];
  }

  // 16 rows by 16 terms, as multiply_fragments takes its a.
  __device__ void load_fragment(uint32_t (&fragment)[4], int row, int term) const {
    load_quarters<kTransposed>(fragment, kTransposed ? tile.corner(term, row) : tile.corner(row, term));
    if constexpr (kTransposed) {
      const uint32_t second = fragment[1];
      fragment[1] = fragment[2];
      fragment[2] = second;
    }
  }
};

struct WarpSums {
  Sums<kWarpCols> strips[2];
  int first_row = warp_id() / 2 * 2 * kWarpRows;
  int first_col = warp_id() % 2 * kWarpCols;

  // Calls body(element, its row in the square, its column).
  template <class Body>
  __device__ void visit(const Body& body) {
    each<2>([&](int strip) {
      strips[strip].visit([&](float& sum, int which, int col) {
        body(sum, first_row + strip * kWarpRows + lane_id() / 4 + 8 * which, first_col + col);
      });
    });
  }

  template <bool kLeft, bool kRight>
  __device__ void add(const Factor<float, kLeft>& a, const Factor<float, kRight>& b, int terms) {
#pragma unroll 1
    for (int term = 0; term < terms; ++term)
      visit([&](float& sum, int row, int col) { sum += a(row, term) * b(col, term); });
  }

  template <bool kLeft, bool kRight>
  __device__ void add(const Factor<Bf16, kLeft>& a, const Factor<Bf16, kRight>& b, int terms) {
    each<kDepth<Bf16> / 16>([&](int step) {
      if (16 * step >= terms) return;
      uint32_t left[2][4];
      each<2>([&](int strip) { a.load_fragment(left[strip], first_row + strip * kWarpRows, 16 * step); });
      each<kWarpCols / 16>([&](int part) {
        uint32_t right[4];
        b.load_fragment(right, first_col + 16 * part, 16 * step);
        each<2>([&](int strip) {
          multiply_fragments(strips[strip].at[part + part], left[strip], {right[0], right[2]});
          multiply_fragments(strips[strip].at[part + part + 1], left[strip], {right[1], right[3]});
        });
      });
    });
  }
};

// c = a b^T, or for a weight's gradient c += that.
template <class T, Writes kWrites>
struct Product {
  static constexpr bool kSumsSlots = kWrites == Writes::weight;
  using Left = Factor<T, kSumsSlots>;
  using Right = Factor<T, kWrites != Writes::y>;
  using Result = std::conditional_t<kSumsSlots, float, T>;
  static constexpr int64_t kSharedBytes =
      int64_t{sizeof(T)} * kStages<T> * (Left::kElements + Right::kElements);

  Matrix<T> a, b;
  Matrix<Result> c;

  // From all experts' matrices.
  __device__ Product of_expert(int64_t expert, int64_t experts, Range slots) const {
    Product own = *this;
    const auto narrow = [](auto& matrix, Range rows) {
      matrix.data += rows.begin * matrix.stride;
      matrix.rows = rows.size();
    };
    const Range outputs = Range{expert, expert + 1}.scaled((kSumsSlots ? c.rows : b.rows) / experts);
    narrow(own.a, slots);
    narrow(own.b, kSumsSlots ? slots : outputs);
    narrow(own.c, kSumsSlots ? outputs : slots);
    return own;
  }

  __device__ void make_square(Range rows, Range cols) const {
    const int64_t depth = kSumsSlots ? a.rows : a.cols;
    T* left = shared_memory<T>();
    T* right = left + static_cast<ptrdiff_t>(kStages<T> * Left::kElements);
    WarpSums sums;
    const bool has_work = sums.first_row < rows.size() && sums.first_col < cols.size();
    __syncthreads();  // every warp has left the square before
    pipeline_tiles<T>(
        static_cast<int>(ceil_div(depth, kDepth<T>)),
        [&](int step, int stage) {
          Left(left, stage).start_filling(a, rows, block(depth, kDepth<T>, step));
          Right(right, stage).start_filling(b, cols, block(depth, kDepth<T>, step));
        },
        [&](int step, int stage) {
          if (has_work)
            sums.add(Left(left, stage), Right(right, stage),
                     static_cast<int>(block(depth, kDepth<T>, step).size()));
        });
    if (!has_work) return;
    sums.visit([&](float sum, int row, int col) {
      if (row >= rows.size() || col >= cols.size()) return;
      Result& element = c(rows.begin + row, cols.begin + col);
      element = static_cast<Result>(kSumsSlots ? static_cast<float>(element) + sum : sum);
    });
  }
};

// The squares of all experts are numbered through, and dealt to the blocks in turn.
template <class T, Writes kWrites>
__global__ void grouped_matmul_kernel(SlotTable table, Product<T, kWrites> all) {
  int64_t square = blockIdx.x;  // counted from this expert's first
  for (int64_t expert = 0; expert < table.experts.size(); ++expert) {
    const Range slots = table.rows_of(expert);
    if (slots.empty()) continue;
    const Product<T, kWrites> own = all.of_expert(expert, table.experts.size(), slots);
    const int64_t down = ceil_div(own.c.rows, kSide);
    const int64_t squares = down * ceil_div(own.c.cols, kSide);
    for (; square < squares; square += gridDim.x)
      own.make_square(block(own.c.rows, kSide, square % down), block(own.c.cols, kSide, square / down));
    square -= squares;
  }
}

template <class T, Writes kWrites>
void launch_product(const Queue& queue, const SlotTable& table, const Product<T, kWrites>& product) {
  launch("to launch grouped_matmul", grouped_matmul_kernel<T, kWrites>, blocks(int64_t{2} * queue.sm_count),
         kBlockThreads, Product<T, kWrites>::kSharedBytes, queue, table, product);
}

}  // namespace

void grouped_matmul(const Queue& queue, const SlotTable& table, Writes writes, const Tensor& x,
                    const Tensor& weight, const Tensor& y) {
  with_type(x, [&]<class T>(T) {
    if (writes == Writes::y) return launch_product<T, Writes::y>(queue, table, {x, weight, y});
    if (writes == Writes::x) return launch_product<T, Writes::x>(queue, table, {y, weight, x});
    launch_product<T, Writes::weight>(queue, table, {y, x, weight});
  });
}

}  // namespace kerf::cuda

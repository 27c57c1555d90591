#include "worker/kernels/cuda/exact.cuh"
#include "worker/kernels/cuda/experts/kernels.h"
#include "worker/kernels/cuda/tiles.cuh"

// cuBLASLt must be told each matmul's size on the host, which experts cannot do; and its order of sums
// depends on that size, which exact sums cannot have. Here a block makes a square of the result at a time,
// over the whole depth or a leaf of it, and each of its eight warps 32 rows by 64 columns of that.
namespace kerf::cuda {
namespace {

using Writes = LinearPass::Writes;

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

// A result of any type.
struct Result {
  Tensor c;
  bool accumulates = false;
  float units_in_one = 0;  // if it is wide

  template <class Element, class SumOf>
  __device__ void put(WarpSums& sums, Range rows, Range cols, bool adds, const SumOf& sum_of) const {
    Element* first = reinterpret_cast<Element*>(c.data) + rows.begin * c.stride + cols.begin;
    sums.visit([&](float sum, int row, int col) {
      if (row >= rows.size() || col >= cols.size()) return;
      Element& element = first[row * c.stride + col];
      element = sum_of(adds ? element : Element{}, sum);
    });
  }

  template <class T>
  __device__ void put(WarpSums& sums, Range rows, Range cols, bool adds) const {
    if (c.dtype == DType::float64) {
      put<double>(sums, rows, cols, adds,
                  [&](double earlier, float leaf) { return earlier + whole_units(leaf, units_in_one); });
    } else if (std::is_same_v<T, float> || c.dtype == DType::float32) {
      put<float>(sums, rows, cols, adds, [](float earlier, float sum) { return earlier + sum; });
    } else {
      put<T>(sums, rows, cols, adds,
             [](T earlier, float sum) { return static_cast<T>(static_cast<float>(earlier) + sum); });
    }
  }
};

// c = a b^T, or c += that.
template <class T, Writes kWrites>
struct Product {
  static constexpr bool kSumsRows = kWrites == Writes::weight;
  using Left = Factor<T, kSumsRows>;
  using Right = Factor<T, kWrites != Writes::y>;
  static constexpr int64_t kSharedBytes =
      int64_t{sizeof(T)} * kStages<T> * (Left::kElements + Right::kElements);

  Matrix<T> a, b;
  Result result;

  // From all experts' matrices. The slots of a sum stay where they are.
  __device__ Product of_expert(int64_t expert, int64_t experts, Range slots) const {
    Product own = *this;
    Tensor& c = own.result.c;
    const Range outputs = Range{expert, expert + 1}.scaled((kSumsRows ? c.rows : b.rows) / experts);
    const Range rows = kSumsRows ? outputs : slots;
    c.data += rows.begin * c.stride * size_of(c.dtype);
    c.rows = rows.size();
    if (kSumsRows) return own;
    own.a.data += slots.begin * a.stride;
    own.b.data += outputs.begin * b.stride;
    own.b.rows = outputs.size();
    return own;
  }

  __device__ void add_to_square(Range rows, Range cols, Range terms, bool adds) const {
    T* left = shared_memory<T>();
    T* right = left + static_cast<ptrdiff_t>(kStages<T> * Left::kElements);
    WarpSums sums;
    const bool has_work = sums.first_row < rows.size() && sums.first_col < cols.size();
    const auto terms_of = [&](int step) { return block(terms.size(), kDepth<T>, step).shifted(terms.begin); };
    __syncthreads();  // every warp has left the square before
    pipeline_tiles<T>(
        static_cast<int>(ceil_div(terms.size(), kDepth<T>)),
        [&](int step, int stage) {
          Left(left, stage).start_filling(a, rows, terms_of(step));
          Right(right, stage).start_filling(b, cols, terms_of(step));
        },
        [&](int step, int stage) {
          if (has_work)
            sums.add(Left(left, stage), Right(right, stage), static_cast<int>(terms_of(step).size()));
        });
    if (has_work) result.put<T>(sums, rows, cols, adds);
  }
};

// How a launch cuts its depth into leaves.
struct Depth {
  Range terms;                          // unless they are an expert's slots
  int64_t leaf = 0;                     // the size of each, if they are equal
  const float* rest_of_leaf = nullptr;  // or else see TokenLeaves
};

// The squares of all experts are numbered through, and dealt to the blocks in turn. Without a table, there is
// one expert that has all rows.
template <class T, Writes kWrites>
__global__ void own_matmul_kernel(SlotTable table, Depth depth, Product<T, kWrites> all) {
  const bool is_grouped = table.starts != nullptr;
  int64_t square = blockIdx.x;  // counted from this expert's first
  for (int64_t expert = 0; expert < (is_grouped ? table.experts.size() : 1); ++expert) {
    const Range slots = is_grouped ? table.rows_of(expert) : Range{0, all.a.rows};
    if (slots.empty()) continue;
    const Product<T, kWrites> own = all.of_expert(expert, is_grouped ? table.experts.size() : 1, slots);
    const Tensor& c = own.result.c;
    const Range terms = is_grouped && kWrites == Writes::weight ? slots : depth.terms;
    const int64_t down = ceil_div(c.rows, kSide);
    const int64_t squares = down * ceil_div(c.cols, kSide);
    for (; square < squares; square += gridDim.x) {
      for (Range leaf{terms.begin, terms.begin}; leaf.end < terms.end;) {
        leaf = {leaf.end, depth.leaf > 0 ? leaf.end + depth.leaf : terms.end};
        if (kWrites == Writes::weight && depth.rest_of_leaf != nullptr)
          leaf.end = table.end_of_leaf(leaf, depth.rest_of_leaf);
        own.add_to_square(block(c.rows, kSide, square % down), block(c.cols, kSide, square / down), leaf,
                          own.result.accumulates || leaf.begin > 0);
      }
    }
    square -= squares;
  }
}

void launch_pass(const Queue& queue, const SlotTable& table, const Depth& depth, const LinearPass& pass,
                 float units_in_one) {
  const auto start = [&]<class T, Writes kWrites>(const Product<T, kWrites>& product) {
    const Tensor& c = product.result.c;
    const int64_t squares = ceil_div(c.rows, kSide) * ceil_div(c.cols, kSide);
    launch("to launch own_matmul", own_matmul_kernel<T, kWrites>,
           blocks(table.starts != nullptr ? int64_t{2} * queue.sm_count : squares), kBlockThreads,
           Product<T, kWrites>::kSharedBytes, queue, table, depth, product);
  };
  const auto& [writes, x, weight, y, adds_to_y] = pass;
  const Result result{writes == Writes::y ? y : (writes == Writes::x ? x : weight),
                      adds_to_y || writes == Writes::weight, units_in_one};
  with_type(writes == Writes::x ? y : x, [&]<class T>(T) {
    if (pass.writes == Writes::y) return start(Product<T, Writes::y>{pass.x, pass.weight, result});
    if (pass.writes == Writes::x) return start(Product<T, Writes::x>{pass.y, pass.weight, result});
    start(Product<T, Writes::weight>{pass.y, pass.x, result});
  });
}

int64_t depth_of(const LinearPass& pass) {
  return pass.writes == Writes::y ? pass.x.cols : (pass.writes == Writes::x ? pass.y.cols : pass.y.rows);
}

}  // namespace

// Each run of equal leaves takes a launch.
void grouped_matmul(const Queue& queue, const SlotTable& table, const LinearPass& pass, const Leaves& leaves,
                    const float* rest_of_leaf, float units_in_one) {
  const int64_t all = depth_of(pass);
  if (leaves.empty()) return launch_pass(queue, table, {{0, all}, 0, rest_of_leaf}, pass, units_in_one);
  auto next = leaves.begin();
  for (Depth run; run.terms.end < all;) {
    run = {{run.terms.end, run.terms.end}, *next - run.terms.end};
    while (run.terms.end < all && *next - run.terms.end == run.leaf) run.terms.end = *next++;
    launch_pass(queue, table, run, pass, units_in_one);
  }
}

void multiply_in_fixed_order(const Queue& queue, const LinearPass& pass, const Leaves& leaves,
                             float units_in_one) {
  grouped_matmul(queue, {}, pass, leaves, nullptr, units_in_one);
}

}  // namespace kerf::cuda

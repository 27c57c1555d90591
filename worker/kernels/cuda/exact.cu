#include "worker/kernels/cuda/exact.cuh"

// Sums of whole numbers, which is why these may use atomics.
namespace kerf::cuda {
namespace {

constexpr int kElementThreads = 256;

dim3 blocks_for(const Tensor& matrix) {
  return blocks(std::min<int64_t>(1 << 16, ceil_div(matrix.size(), int64_t{kElementThreads} * kPack)));
}

int threads_for_all(const Tensor& matrix) {
  return threads_for(matrix.size(), kElementThreads);
}

// Calls body(row, column) for this thread's share of the grid's elements.
template <class Body>
__device__ void for_elements(int64_t rows, int64_t cols, const Body& body) {
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  for (int64_t at = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; at < rows * cols; at += threads)
    body(at / cols, at % cols);
}

// At most one of the two is there.
template <class T>
struct Addend {
  Matrix<T> leaves;
  Matrix<double> wide;

  explicit Addend(const Tensor& x)
      : leaves(x.dtype == DType::float64 ? Tensor{} : x), wide(x.dtype == DType::float64 ? x : Tensor{}) {}

  __device__ double units(int64_t row, int64_t col, float units_in_one) const {
    if (wide) return wide(row, col);
    return leaves ? whole_units(static_cast<float>(leaves(row, col)), units_in_one) : 0;
  }
};

template <class T>
__global__ void add_exactly_kernel(Addend<T> x, Addend<T> term, float units_in_one, Matrix<double> sum) {
  for_elements(sum.rows, sum.cols, [&](int64_t row, int64_t col) {
    sum(row, col) = x.units(row, col, units_in_one) + term.units(row, col, units_in_one);
  });
}

template <class T>
__global__ void add_by_ids_kernel(Matrix<T> x, Matrix<int32_t> ids, int64_t first_id, float units_in_one,
                                  Matrix<double> total) {
  for_elements(x.rows, x.cols, [&](int64_t token, int64_t col) {
    const int64_t row = ids(token) - first_id;
    if (0 <= row && row < total.rows)
      atomicAdd(&total(row, col), whole_units(static_cast<float>(x(token, col)), units_in_one));
  });
}

// A thread a column of a run of tokens.
template <class T>
__global__ void add_all_rows_kernel(Matrix<T> x, Matrix<T> s, Matrix<float> stats, float units_in_one,
                                    Matrix<double> total) {
  for_elements(ceil_div(x.rows, kRunTokens), x.cols, [&](int64_t run, int64_t col) {
    const int64_t group = s ? col / (2 * x.cols / stats.cols) : 0;
    const Range tokens = block(x.rows, kRunTokens, run);
    double sum = 0;
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      const float u =
          s ? (static_cast<float>(s(token, col)) - stats(token, 2 * group + 1)) * stats(token, 2 * group) : 1;
      sum += whole_units(static_cast<float>(x(token, col)) * u, units_in_one);
    }
    atomicAdd(&total(0, col % total.cols), sum);
  });
}

template <class T>
__global__ void round_sum_kernel(Matrix<double> sum, double unit, Matrix<T> y) {
  for_elements(y.rows, y.cols, [&](int64_t row, int64_t col) {
    y(row, col) = static_cast<T>(number_from_units(sum(row, col), unit));
  });
}

__global__ void limbs_kernel(Matrix<float> x, SquareLimbs limbs, Matrix<double> totals) {
  double sums[SquareLimbs::kCount] = {};
  for_elements(1, x.cols, [&](int64_t /*row*/, int64_t col) {
    double rest = double{x(0, col)} * x(0, col);
    each<SquareLimbs::kCount>([&](int limb) {
      const double part = (rest + limbs.rounders[limb]) - limbs.rounders[limb];
      sums[limb] += part;
      rest -= part;
    });
  });
  each<SquareLimbs::kCount>([&](int limb) {
    const double sum = reduce_block(sums[limb], Sum{});
    if (threadIdx.x == 0) atomicAdd(&totals(0, limb), sum);
  });
}

template <class T>
__global__ void checksum_kernel(Matrix<T> x, SliceChecksum slice, uint32_t* total) {
  uint32_t sum = 0;
  for_elements(x.rows, x.cols, [&](int64_t row, int64_t col) {
    sum += SliceChecksum::hash(__float_as_uint(static_cast<float>(x(row, col))), slice.key_of(row, col));
  });
  sum = reduce_block(sum, Sum{});
  if (threadIdx.x == 0) atomicAdd(total, sum);
}

}  // namespace

void add_exactly(const Queue& queue, const Tensor& x, const Tensor& term, float units_in_one,
                 const Tensor& sum) {
  with_type(x.dtype == DType::bfloat16 ? x : term, [&]<class T>(T) {
    launch("to launch add_exactly", add_exactly_kernel<T>, blocks_for(sum), threads_for_all(sum), 0, queue,
           Addend<T>(x), Addend<T>(term), units_in_one, sum);
  });
}

void add_by_ids(const Queue& queue, const Tensor& x, const Tensor& ids, int64_t first_id, float units_in_one,
                const Tensor& total) {
  with_type(x, [&]<class T>(T) {
    launch("to launch add_by_ids", add_by_ids_kernel<T>, blocks_for(x), threads_for_all(x), 0, queue, x, ids,
           first_id, units_in_one, total);
  });
}

void add_all_rows(const Queue& queue, const Tensor& x, const Tensor& s, const Tensor& stats,
                  float units_in_one, const Tensor& total) {
  const int64_t items = ceil_div(x.rows, kRunTokens) * x.cols;
  with_type(x, [&]<class T>(T) {
    launch("to launch add_all_rows", add_all_rows_kernel<T>, blocks(ceil_div(items, kElementThreads)),
           threads_for(items * kPack, kElementThreads), 0, queue, x, s, stats, units_in_one, as_row(total));
  });
}

void round_sum(const Queue& queue, const Tensor& sum, float units_in_one, const Tensor& y) {
  with_type(y, [&]<class T>(T) {
    launch("to launch round_sum", round_sum_kernel<T>, blocks_for(y), threads_for_all(y), 0, queue, sum,
           1 / double{units_in_one}, y);
  });
}

void add_squares_exactly(const Queue& queue, const Tensor& x, const SquareLimbs& limbs,
                         const Tensor& totals) {
  launch("to launch add_squares_exactly", limbs_kernel, blocks_for(x), threads_for_all(x), kReduceSharedBytes,
         queue, as_row(x), limbs, totals);
}

void add_checksum(const Queue& queue, const SliceChecksum& slice) {
  with_type(slice.x, [&]<class T>(T) {
    launch("to launch add_checksum", checksum_kernel<T>, blocks_for(slice.x), threads_for_all(slice.x),
           kReduceSharedBytes, queue, slice.x, slice, slice.total.row<uint32_t>(0));
  });
}

}  // namespace kerf::cuda

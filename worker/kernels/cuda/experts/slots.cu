#include "worker/kernels/cuda/exact.cuh"
#include "worker/kernels/cuda/experts/kernels.h"
#include "worker/kernels/cuda/packs.cuh"

namespace kerf::cuda {
namespace {

// Sorting takes a block an expert, and two passes over the tokens, none of which chooses an expert twice.
// This gives which of a token's choices is the block's, or -1.
__device__ int choice_of_block(const SlotTable& table, int64_t tokens, int64_t token) {
  for (int index = 0; token < tokens && index < table.per_token; ++index) {
    if (table.choice(token, index).expert == blockIdx.x) return index;
  }
  return -1;
}

__global__ void count_slots_kernel(SlotTable table, int64_t tokens, int32_t* counts) {
  int32_t count = 0;
  for (int64_t token = threadIdx.x; token < tokens; token += blockDim.x)
    count += choice_of_block(table, tokens, token) >= 0 ? 1 : 0;
  count = reduce_block(count, Sum{});
  if (threadIdx.x == 0) counts[blockIdx.x] = count;
}

__global__ void place_slots_kernel(SlotTable table, int64_t tokens, const int32_t* counts) {
  int32_t next = 0;
  for (unsigned expert = threadIdx.x; expert < blockIdx.x; expert += blockDim.x) next += counts[expert];
  next = reduce_block(next, Sum{});
  if (threadIdx.x == 0) {
    table.starts[blockIdx.x] = next;
    if (blockIdx.x + 1 == gridDim.x) table.starts[gridDim.x] = next + counts[blockIdx.x];
  }
  auto* by_warp = shared_memory<int32_t>();
  for (int64_t token = threadIdx.x; token - threadIdx.x < tokens; token += blockDim.x) {
    const int index = choice_of_block(table, tokens, token);
    const unsigned lanes = __ballot_sync(kAllLanes, index >= 0);
    if (lane_id() == 0) by_warp[warp_id()] = __popc(lanes);
    __syncthreads();
    int32_t slot = next + __popc(lanes & ((1U << lane_id()) - 1));
    for (int warp = 0; warp < static_cast<int>(blockDim.x) / kWarp; ++warp) {
      slot += warp < warp_id() ? by_warp[warp] : 0;
      next += by_warp[warp];
    }
    if (index >= 0) table.place(table.choice(token, index), slot);
    __syncthreads();
  }
}

template <class T>
__global__ void dispatch_kernel(SlotTable table, Matrix<T> x, Matrix<T> y) {
  const int64_t rows = table.rows_in_use();
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const int64_t token = table.choice_in(row).token;
    for_packs_of_block(y.cols, [&](int64_t col) { y.put(row, col, x.pack(token, col)); });
  }
}

template <class T>
__global__ void combine_kernel(SlotTable table, bool accumulates, Matrix<T> x, Matrix<float> bias,
                               float bias_share, Matrix<T> y) {
  if (accumulates && table.rows_in_use() == 0) return;
  for (int64_t token = blockIdx.x; token < y.rows; token += gridDim.x) {
    for_packs_of_block(y.cols, [&](int64_t col) {
      Pack total = accumulates ? y.pack(token, col) : Pack{};
      for (int64_t index = 0; index < table.per_token; ++index) {
        const SlotTable::Choice choice = table.choice(token, index);
        const int64_t row = table.row_of(choice);
        if (row < 0) continue;
        total += x.pack(row, col);
        if (!bias) continue;
        const Pack own = bias.pack(choice.expert, col);
        each([&](int i) { total.at[i] += bias_share * choice.weight * own.at[i]; });
      }
      y.put(token, col, total);
    });
  }
}

__global__ void combine_exactly_kernel(SlotTable table, bool accumulates, Matrix<double> x,
                                       Matrix<float> bias, float bias_share, Matrix<double> y) {
  for (int64_t token = blockIdx.x; token < y.rows; token += gridDim.x) {
    for (int64_t col = threadIdx.x; col < y.cols; col += blockDim.x) {
      double total = accumulates ? y(token, col) : 0;
      for (int64_t index = 0; index < table.per_token; ++index) {
        const SlotTable::Choice choice = table.choice(token, index);
        const int64_t row = table.row_of(choice);
        if (row < 0) continue;
        total += x(row, col);
        if (bias)
          total += whole_units(bias_share * choice.weight * bias(choice.expert, col),
                               units_in_one(Grid::activations));
      }
      y(token, col) = total;
    }
  }
}

// A block an expert.
template <class T>
__global__ void sum_slots_exactly_kernel(SlotTable table, bool weighs, float scale, Matrix<T> x,
                                         Matrix<double> total) {
  const Range rows = table.rows_of(blockIdx.x);
  for (int64_t col = threadIdx.x; col < x.cols; col += blockDim.x) {
    double sum = 0;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const float factor = scale * (weighs ? table.choice_in(row).weight : 1);
      sum += whole_units(factor * static_cast<float>(x(row, col)), units_in_one(Grid::parameters));
    }
    total(blockIdx.x, col) += sum;
  }
}

constexpr int kSummingWarps = 8;

// A block has a warp's packs of one expert's columns. Its warps share out the rows.
template <class T>
__global__ void sum_slots_kernel(SlotTable table, bool weighs, float scale, Matrix<T> x,
                                 Matrix<float> total) {
  const Range rows = table.rows_of(blockIdx.x);
  if (rows.empty()) return;
  const int64_t col = (int64_t{blockIdx.y} * kWarp + lane_id()) * kPack;
  Pack sum{};
  for (int64_t row = rows.begin + warp_id(); row < rows.end && col < x.cols; row += kSummingWarps) {
    const float factor = scale * (weighs ? table.choice_in(row).weight : 1);
    const Pack term = x.pack(row, col);
    each([&](int i) { sum.at[i] += factor * term.at[i]; });
  }
  auto* by_thread = shared_memory<Pack>();
  by_thread[threadIdx.x] = sum;
  __syncthreads();
  if (warp_id() > 0 || col >= x.cols) return;
  for (int warp = 1; warp < kSummingWarps; ++warp) sum += by_thread[warp * kWarp + lane_id()];
  total.put(blockIdx.x, col, sum += total.pack(blockIdx.x, col));
}

template <class T, class Total>
__global__ void bias_dots_kernel(SlotTable table, float bias_share, float units_in_one, Matrix<T> dy,
                                 Matrix<float> bias, Matrix<Total> d_weights) {
  const int64_t rows = table.rows_in_use();
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const SlotTable::Choice choice = table.choice_in(row);
    float dot = 0;
    for_packs_of_block(dy.cols, [&](int64_t col) {
      const Pack given = dy.pack(row, col);
      const Pack own = bias.pack(choice.expert, col);
      each([&](int i) { dot += given.at[i] * own.at[i]; });
    });
    dot = reduce_block(dot, Sum{});
    if (threadIdx.x == 0)
      d_weights(choice.token, choice.index) += term_of<Total>(bias_share * dot, units_in_one);
  }
}

}  // namespace

void sort_choices(const Queue& queue, const SlotTable& table, int64_t tokens) {
  auto* counts = reinterpret_cast<int32_t*>(queue.workspace);
  const dim3 grid = blocks(table.experts.size());
  const int threads = threads_for(tokens, 1024);
  launch("to launch count_slots", count_slots_kernel, grid, threads, kReduceSharedBytes, queue, table, tokens,
         counts);
  launch("to launch place_slots", place_slots_kernel, grid, threads, kReduceSharedBytes, queue, table, tokens,
         counts);
}

void dispatch(const Queue& queue, const SlotTable& table, const Tensor& x, const Tensor& y) {
  with_type(y, [&]<class T>(T) {
    launch("to launch dispatch", dispatch_kernel<T>, blocks(blocks_for_rows(queue, y.rows)),
           threads_for(y.cols), 0, queue, table, x, y);
  });
}

void combine(const Queue& queue, const SlotTable& table, const Combine& op, const Tensor& x,
             const Tensor& bias, const Tensor& y) {
  const auto start = [&](auto kernel) {
    launch("to launch combine", kernel, blocks(blocks_for_rows(queue, y.rows)), threads_for(y.cols), 0, queue,
           table, op.accumulates, x, by_expert(bias, y.cols), op.bias_share, y);
  };
  if (y.dtype == DType::float64) return start(combine_exactly_kernel);
  with_type(y, [&]<class T>(T) { start(combine_kernel<T>); });
}

void sum_slots(const Queue& queue, const SlotTable& table, const SumSlots& op, const Tensor& x,
               const Tensor& total) {
  constexpr int kThreads = kSummingWarps * kWarp;
  with_type(x, [&]<class T>(T) {
    if (total.dtype == DType::float64) {
      return launch("to launch sum_slots_exactly", sum_slots_exactly_kernel<T>, blocks(table.experts.size()),
                    threads_for(x.cols * kPack, 1024), 0, queue, table, op.weighs, op.scale, x,
                    by_expert(total, x.cols));
    }
    launch("to launch sum_slots", sum_slots_kernel<T>,
           blocks(table.experts.size(), ceil_div(x.cols, int64_t{kWarp} * kPack)), kThreads,
           kThreads * int64_t{sizeof(Pack)}, queue, table, op.weighs, op.scale, x, by_expert(total, x.cols));
  });
}

void bias_dots(const Queue& queue, const SlotTable& table, float bias_share, float units_in_one,
               const Tensor& dy, const Tensor& bias, const Tensor& d_weights) {
  with_type(dy, [&]<class T>(T) {
    with_sum_type(d_weights, [&]<class Total>(Total) {
      launch("to launch bias_dots", bias_dots_kernel<T, Total>, blocks(blocks_for_rows(queue, dy.rows)),
             threads_for(dy.cols), kReduceSharedBytes, queue, table, bias_share, units_in_one, dy,
             by_expert(bias, dy.cols), d_weights);
    });
  });
}

}  // namespace kerf::cuda

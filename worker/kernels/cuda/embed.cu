#include "worker/kernels/cuda/packs.cuh"

namespace kerf::cuda {
namespace {

// A block a token.
template <class T>
__global__ void embed_kernel(Matrix<int32_t> ids, Matrix<T> table, int64_t first_id, Matrix<T> y) {
  const int64_t token = blockIdx.x;
  const int64_t row = ids(token) - first_id;
  for_packs_of_block(y.cols, [&](int64_t col) {
    y.put(token, col, 0 <= row && row < table.rows ? table.pack(row, col) : Pack{});
  });
}

// The gradient adds a token's repeats in a fixed order with no atomics, and shares a frequent one's among
// blocks. A chunk of tokens is sorted by row and cut into runs. The run in which a row starts adds its part
// to the table; later runs of that row leave theirs as carries, which a second kernel adds.
constexpr int64_t kChunkTokens = 8192;        // whose entries fit in any card's shared memory
constexpr uint32_t kForeignRow = UINT32_MAX;  // another rank has it

using Entry = uint64_t;  // a row, and below it a token

__device__ uint32_t row_of(Entry entry) {
  return static_cast<uint32_t>(entry >> 32);
}

// A block a chunk: a bitonic sort of `size` entries, a power of two.
__global__ void sort_tokens_kernel(Matrix<int32_t> ids, int64_t first_id, int64_t rows, unsigned size,
                                   Entry* sorted) {
  const Range tokens = block(ids.rows, kChunkTokens, blockIdx.x);
  auto* entries = shared_memory<Entry>();
  for (unsigned i = threadIdx.x; i < size; i += blockDim.x) {
    const int64_t row = i < tokens.size() ? ids(tokens.begin + i) - first_id : -1;
    entries[i] = (Entry{0 <= row && row < rows ? static_cast<uint32_t>(row) : kForeignRow} << 32) | i;
  }
  for (unsigned merged = 2; merged <= size; merged *= 2) {
    for (unsigned gap = merged / 2; gap > 0; gap /= 2) {
      __syncthreads();
      for (unsigned pair = threadIdx.x; pair < size / 2; pair += blockDim.x) {
        const unsigned low = 2 * pair - (pair & (gap - 1));
        const Entry one = entries[low];
        const Entry other = entries[low + gap];
        if ((one > other) != ((low & merged) == 0)) continue;
        entries[low] = other;
        entries[low + gap] = one;
      }
    }
  }
  __syncthreads();
  for (unsigned i = threadIdx.x; i < tokens.size(); i += blockDim.x) sorted[tokens.begin + i] = entries[i];
}

__device__ int64_t own_column() {
  return (int64_t{blockIdx.y} * blockDim.x + threadIdx.x) * kPack;
}

// In these two, a thread has a pack of one run's columns.
template <class T>
__global__ void embed_grad_kernel(const Entry* sorted, Matrix<T> dy, Matrix<float> carries,
                                  Matrix<float> d_table) {
  const Range run = block(dy.rows, kRunTokens, blockIdx.x);
  const int64_t col = own_column();
  for (int64_t at = run.begin; col < dy.cols && at < run.end;) {
    const uint32_t row = row_of(sorted[at]);
    if (row == kForeignRow) return;
    const bool is_carry = at > 0 && row_of(sorted[at - 1]) == row;
    Pack total = is_carry ? Pack{} : d_table.pack(row, col);
    for (; at < run.end && row_of(sorted[at]) == row; ++at)
      total += dy.pack(static_cast<uint32_t>(sorted[at]), col);
    if (is_carry) {
      carries.put(blockIdx.x, col, total);
    } else {
      d_table.put(row, col, total);
    }
  }
}

// A row's first carry takes all of them.
__global__ void add_carries_kernel(const Entry* sorted, Matrix<float> carries, Matrix<float> d_table) {
  const int64_t first = blockIdx.x + 1;
  const int64_t col = own_column();
  const uint32_t row = row_of(sorted[first * kRunTokens]);
  const auto carries_row = [&](int64_t run) {
    return 0 < run && run < carries.rows && row_of(sorted[run * kRunTokens - 1]) == row &&
           row_of(sorted[run * kRunTokens]) == row;
  };
  if (col >= carries.cols || row == kForeignRow || !carries_row(first) || carries_row(first - 1)) return;
  Pack total = d_table.pack(row, col);
  for (int64_t run = first; carries_row(run); ++run) total += carries.pack(run, col);
  d_table.put(row, col, total);
}

int64_t sorted_bytes(int64_t tokens) {
  return round_up(tokens * int64_t{sizeof(Entry)}, 16);
}

}  // namespace

void embed(const Queue& queue, const Tensor& ids, const Tensor& table, int64_t first_id, const Tensor& y) {
  with_type(y, [&]<class T>(T) {
    launch("to launch embed", embed_kernel<T>, blocks(y.rows), threads_for(y.cols), 0, queue, ids, table,
           first_id, y);
  });
}

int64_t embed_grad_workspace_bytes(int64_t tokens, int64_t width) {
  return sorted_bytes(tokens) + runs_bytes(std::min(tokens, kChunkTokens), width);
}

void embed_grad(const Queue& queue, const Tensor& ids, const Tensor& dy, int64_t first_id,
                const Tensor& d_table) {
  auto* sorted = reinterpret_cast<Entry*>(queue.workspace);
  const int64_t chunks = ceil_div(dy.rows, kChunkTokens);
  const unsigned size = std::bit_ceil(static_cast<unsigned>(std::min(dy.rows, kChunkTokens)));
  launch("to launch sort_tokens", sort_tokens_kernel, blocks(chunks), threads_for(size, 1024),
         size * int64_t{sizeof(Entry)}, queue, ids, first_id, d_table.rows, size, sorted);
  const int threads = threads_for(dy.cols, 64);
  const int64_t parts = ceil_div(dy.cols, int64_t{threads} * kPack);
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const Range tokens = block(dy.rows, kChunkTokens, chunk);
    const int64_t runs = ceil_div(tokens.size(), kRunTokens);
    const Tensor carries =
        Tensor::dense(queue.workspace + sorted_bytes(dy.rows), DType::float32, runs, dy.cols);
    with_type(dy, [&]<class T>(T) {
      launch("to launch embed_grad", embed_grad_kernel<T>, blocks(runs, parts), threads, 0, queue,
             sorted + tokens.begin, dy.row_slice(tokens), carries, d_table);
    });
    if (runs == 1) continue;
    launch("to launch add_carries", add_carries_kernel, blocks(runs - 1, parts), threads, 0, queue,
           sorted + tokens.begin, carries, d_table);
  }
}

}  // namespace kerf::cuda

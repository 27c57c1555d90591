#include "worker/kernels/cuda/packs.cuh"

// Ops that rotate (RoPE) or move parts of heads. A block a token.
namespace kerf::cuda {
namespace {

// Copies `cols` columns of each head. The heads of the two rows may lie differently far apart.
template <class T>
__device__ void copy_heads(int64_t heads, int64_t cols, const T* from, int64_t from_step, T* to,
                           int64_t to_step) {
  for_packs_of_heads(heads, cols, [&](int64_t head, int64_t col) {
    store(to + head * to_step + col, cols - col, load(from + head * from_step + col, cols - col));
  });
}

// A thread rotates eight pairs of one head, which lie in two packs. It reads both before it writes, so y may
// overwrite x.
template <class T, bool kAdjacent>
__global__ void rope_kernel(Matrix<T> x, Matrix<int32_t> positions, Matrix<float> angles, RopeShape shape,
                            float direction, Matrix<T> y) {
  const int64_t token = blockIdx.x;
  const int64_t pairs = angles.cols / 2;
  for_packs_of_heads(shape.heads, pairs, [&](int64_t head, int64_t pair) {
    const int64_t left = pairs - pair;
    const Pack cosine = load(&angles(positions(token), pair), left);
    const Pack sine = load(&angles(positions(token), pairs + pair), left);
    const auto col = [&](int64_t which) {
      return head * shape.head_dim + shape.first +
             (kAdjacent ? 2 * pair + which * kPack : pair + which * pairs);
    };
    const auto count = [&](int64_t which) { return kAdjacent ? 2 * left - which * kPack : left; };
    Pack packs[2];
    each<2>([&](int which) { packs[which] = load(&x(token, col(which)), count(which)); });
    each([&](int i) {
      float& first = kAdjacent ? packs[i / 4].at[2 * i % kPack] : packs[0].at[i];
      float& second = kAdjacent ? packs[i / 4].at[2 * i % kPack + 1] : packs[1].at[i];
      const float turned = first * cosine.at[i] - second * sine.at[i] * direction;
      second = second * cosine.at[i] + first * sine.at[i] * direction;
      first = turned;
    });
    each<2>([&](int which) { store(&y(token, col(which)), count(which), packs[which]); });
  });
  if (x.data == y.data) return;
  const auto keep = [&](int64_t heads, Range cols) {
    copy_heads(heads, cols.size(), &x(token, cols.begin), shape.head_dim, &y(token, cols.begin),
               shape.head_dim);
  };
  keep(shape.heads, {0, shape.first});
  keep(shape.heads, {shape.first + angles.cols, shape.head_dim});
  keep(1, {shape.heads * shape.head_dim, x.cols});
}

template <class T>
__global__ void join_kernel(Matrix<T> own, Matrix<T> common, int64_t heads, Matrix<T> y) {
  const int64_t token = blockIdx.x;
  const int64_t size = own.cols / heads;
  copy_heads(heads, size, &own(token), size, &y(token), size + common.cols);
  copy_heads(heads, common.cols, &common(token), 0, &y(token, size), size + common.cols);
}

template <class T>
__global__ void join_grad_kernel(Matrix<T> dy, int64_t heads, Matrix<T> d_own, Matrix<T> d_common) {
  const int64_t token = blockIdx.x;
  const int64_t size = d_own.cols / heads;
  const int64_t joined = size + d_common.cols;
  copy_heads(heads, size, &dy(token), joined, &d_own(token), size);
  for_packs_of_block(d_common.cols, [&](int64_t col) {
    Pack total{};
    for (int64_t head = 0; head < heads; ++head)
      total += load(&dy(token, head * joined + size + col), d_common.cols - col);
    d_common.put(token, col, total);
  });
}

}  // namespace

void rope(const Queue& queue, const Tensor& x, const Tensor& positions, const Tensor& angles,
          const RopeShape& shape, bool backwards, const Tensor& y) {
  with_type(x, [&]<class T>(T) {
    launch("to launch rope", shape.adjacent ? rope_kernel<T, true> : rope_kernel<T, false>, blocks(x.rows),
           threads_for(shape.heads * shape.head_dim / 2), 0, queue, x, positions, angles, shape,
           backwards ? -1.0F : 1.0F, y);
  });
}

void join_heads(const Queue& queue, const Tensor& own, const Tensor& common, int64_t heads, const Tensor& y) {
  with_type(y, [&]<class T>(T) {
    launch("to launch join_heads", join_kernel<T>, blocks(y.rows), threads_for(own.cols), 0, queue, own,
           common, heads, y);
  });
}

void join_heads_grad(const Queue& queue, const Tensor& dy, int64_t heads, const Tensor& d_own,
                     const Tensor& d_common) {
  with_type(dy, [&]<class T>(T) {
    launch("to launch join_heads_grad", join_grad_kernel<T>, blocks(dy.rows), threads_for(d_own.cols), 0,
           queue, dy, heads, d_own, d_common);
  });
}

}  // namespace kerf::cuda

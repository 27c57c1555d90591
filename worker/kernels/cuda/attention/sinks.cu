#include <cmath>

#include "worker/kernels/cuda/packs.cuh"

// A block a token, and a warp a head at a time.
namespace kerf::cuda {
namespace {

template <class T>
struct Sinks {
  Matrix<float> sinks;
  Matrix<T> y;
  float* lse;  // [sequence, head, token]
  int64_t query_len;

  explicit Sinks(const SinkTensors& t) : sinks(t.sinks), y(t.y), lse(t.lse.row(0)), query_len(t.query_len) {}

  __device__ int64_t size() const { return y.cols / sinks.rows; }
  __device__ float& lse_of(int64_t head) const {
    return lse[(blockIdx.x / query_len * sinks.rows + head) * query_len + blockIdx.x % query_len];
  }
};

template <class T>
__global__ void join_sinks_kernel(Sinks<T> in) {
  for (int64_t head = warp_id(); head < in.sinks.rows; head += blockDim.x / kWarp) {
    const float sink = in.sinks(head);
    const float before = __shfl_sync(kAllLanes, in.lse_of(head), 0);  // so all have read it
    const float shrink = 1 / (1 + exponential(sink - before));
    if (lane_id() == 0) in.lse_of(head) = fmaxf(before, sink) + log1pf(exponential(-fabsf(before - sink)));
    for_packs(in.size(), lane_id(), kWarp, [&](int64_t col) {
      T* first = &in.y(blockIdx.x, head * in.size() + col);
      Pack values = load(first, in.size() - col);
      each([&](int i) { values.at[i] *= shrink; });
      store(first, in.size() - col, values);
    });
  }
}

template <class T>
__global__ void sink_grad_kernel(Sinks<T> in, Matrix<T> dy, Matrix<float> terms) {
  for (int64_t head = warp_id(); head < in.sinks.rows; head += blockDim.x / kWarp) {
    float dot = 0;
    for_packs(in.size(), lane_id(), kWarp, [&](int64_t col) {
      const Pack values = load(&in.y(blockIdx.x, head * in.size() + col), in.size() - col);
      const Pack given = load(&dy(blockIdx.x, head * in.size() + col), in.size() - col);
      each([&](int i) { dot += values.at[i] * given.at[i]; });
    });
    dot = reduce_lanes(dot, Sum{});
    if (lane_id() == 0) terms(blockIdx.x, head) = -exponential(in.sinks(head) - in.lse_of(head)) * dot;
  }
}

int threads_for_heads(const Tensor& sinks) {
  return threads_for(sinks.rows * kWarp * kPack);
}

}  // namespace

void join_sinks(const Queue& queue, const SinkTensors& tensors) {
  with_type(tensors.y, [&]<class T>(T) {
    launch("to launch join_sinks", join_sinks_kernel<T>, blocks(tensors.y.rows),
           threads_for_heads(tensors.sinks), 0, queue, Sinks<T>(tensors));
  });
}

void sink_grad(const Queue& queue, const SinkTensors& tensors, const Tensor& dy, const Tensor& terms) {
  with_type(dy, [&]<class T>(T) {
    launch("to launch sink_grad", sink_grad_kernel<T>, blocks(dy.rows), threads_for_heads(tensors.sinks), 0,
           queue, Sinks<T>(tensors), dy, terms);
  });
}

}  // namespace kerf::cuda

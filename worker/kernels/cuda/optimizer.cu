#include <cmath>

#include "worker/kernels/cuda/packs.cuh"

// These sweep flat buffers, each given as a single row.
namespace kerf::cuda {
namespace {

constexpr int kThreads = 256;

dim3 blocks_to_sweep(int64_t count, int64_t most) {
  return blocks(std::min(most, ceil_div(count, int64_t{kThreads} * kPack)));
}

// One block.
template <class T>
__global__ void add_up_kernel(Matrix<T> terms, double rounder, Matrix<double> total) {
  double sum = 0;
  for (int64_t row = threadIdx.x; row < terms.rows; row += blockDim.x)
    sum += (terms(row) + rounder) - rounder;
  sum = reduce_block(sum, Sum{});
  if (threadIdx.x == 0) total(0) += sum;
}

__global__ void squares_kernel(Matrix<float> x, Matrix<double> by_block) {
  double sum = 0;
  for_packs_of_grid(x.cols, [&](int64_t col) {
    const Pack in = x.pack(0, col);
    float squares = 0;
    each([&](int i) { squares += in.at[i] * in.at[i]; });
    sum += squares;
  });
  sum = reduce_block(sum, Sum{});
  if (threadIdx.x == 0) by_block(blockIdx.x) = sum;
}

__global__ void adamw_kernel(Matrix<float> weights, Matrix<float> gradients, Matrix<float> firsts,
                             Matrix<float> seconds, Matrix<Bf16> copy, Matrix<double> gradient_squares,
                             AdamWFactors factors) {
  const double norm = sqrt(gradient_squares(0));
  if (!(norm < HUGE_VAL)) {  // for a NaN too
    for_packs_of_grid(weights.cols, [&](int64_t col) { gradients.put(0, col, Pack{}); });
    return;
  }
  const float clipping = clipping_factor(factors.clip, norm);
  for_packs_of_grid(weights.cols, [&](int64_t col) {
    const Pack gradient = gradients.pack(0, col);
    Pack weight = weights.pack(0, col);
    Pack first = firsts.pack(0, col);
    Pack second = seconds.pack(0, col);
    each([&](int i) {
      const float clipped = gradient.at[i] * clipping;
      first.at[i] = first.at[i] * factors.keep_first + clipped * factors.take_first;
      second.at[i] = second.at[i] * factors.keep_second + clipped * clipped * factors.take_second;
      const float move =
          factors.step_size * first.at[i] / (sqrtf(second.at[i]) * factors.root_scale + factors.eps);
      weight.at[i] -= weight.at[i] * factors.decay + move;
    });
    weights.put(0, col, weight);
    firsts.put(0, col, first);
    seconds.put(0, col, second);
    gradients.put(0, col, Pack{});
    if (copy) copy.put(0, col, weight);
  });
}

__global__ void momentum_kernel(Matrix<float> gradients, Matrix<float> moments,
                                Matrix<double> gradient_squares, double clip, float keep, float take) {
  const double norm = sqrt(gradient_squares(0));
  const float clipping = clipping_factor(clip, norm);
  for_packs_of_grid(gradients.cols, [&](int64_t col) {
    if (!(norm < HUGE_VAL)) return gradients.put(0, col, Pack{});
    Pack gradient = gradients.pack(0, col);
    Pack moment = moments.pack(0, col);
    each([&](int i) {
      const float term = gradient.at[i] * clipping * take;
      moment.at[i] = moment.at[i] * keep + term;
      gradient.at[i] = moment.at[i] * keep + term;
    });
    moments.put(0, col, moment);
    gradients.put(0, col, gradient);
  });
}

__global__ void descent_kernel(Matrix<float> weights, Matrix<float> directions, Matrix<Bf16> copy,
                               Matrix<double> gradient_squares, float lr, float decay) {
  const bool is_finite = gradient_squares(0) < HUGE_VAL;
  for_packs_of_grid(weights.cols, [&](int64_t col) {
    const Pack direction = directions.pack(0, col);
    directions.put(0, col, Pack{});
    if (!is_finite) return;
    Pack weight = weights.pack(0, col);
    each([&](int i) { weight.at[i] -= weight.at[i] * decay + lr * direction.at[i]; });
    weights.put(0, col, weight);
    if (copy) copy.put(0, col, weight);
  });
}

}  // namespace

void add_up(const Queue& queue, const Tensor& x, double unit, const Tensor& total) {
  launch("to launch add_up", add_up_kernel<float>, blocks(1), threads_for(x.rows), kReduceSharedBytes, queue,
         x, rounder_to(unit), total);
}

void add_squares(const Queue& queue, const Tensor& x, const Tensor& total) {
  constexpr const char* kDoing = "to launch add_squares";
  const dim3 grid = blocks_to_sweep(x.size(), kSquaresWorkspaceBytes / sizeof(double));
  const Tensor by_block = Tensor::dense(queue.workspace, DType::float64, grid.x, 1);
  launch(kDoing, squares_kernel, grid, threads_for(x.size(), kThreads), kReduceSharedBytes, queue, as_row(x),
         by_block);
  launch(kDoing, add_up_kernel<double>, blocks(1), threads_for(by_block.rows), kReduceSharedBytes, queue,
         by_block, 0.0, total);
}

void adamw(const Queue& queue, const AdamW& step) {
  launch("to launch adamw", adamw_kernel, blocks_to_sweep(step.weight.size(), 1 << 16), kThreads, 0, queue,
         as_row(step.weight), as_row(step.gradient), as_row(step.first_moment), as_row(step.second_moment),
         as_row(step.compute_copy), step.gradient_squares, AdamWFactors(step));
}

void take_momentum(const Queue& queue, const MuonMomentum& step) {
  launch("to launch take_momentum", momentum_kernel, blocks_to_sweep(step.gradient.size(), 1 << 16), kThreads,
         0, queue, as_row(step.gradient), as_row(step.moment), step.gradient_squares, step.clip,
         static_cast<float>(step.momentum), static_cast<float>(1 - step.momentum));
}

void descend(const Queue& queue, const MuonDescent& step) {
  launch("to launch descend", descent_kernel, blocks_to_sweep(step.weight.size(), 1 << 16), kThreads, 0,
         queue, as_row(step.weight), as_row(step.direction), as_row(step.compute_copy), step.gradient_squares,
         static_cast<float>(step.lr), static_cast<float>(step.lr * step.weight_decay));
}

}  // namespace kerf::cuda

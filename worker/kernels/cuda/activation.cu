#include <cmath>

#include "worker/kernels/cuda/exact.cuh"
#include "worker/kernels/cuda/experts/kernels.h"

// A block a row. A thread reads all that it needs before it writes, so results may overwrite inputs.
namespace kerf::cuda {
namespace {

__device__ Point sigmoid(float x) {
  const float open = 1 / (1 + exponential(-x));
  return {open, open * (1 - open)};
}

// x times a gate that depends on it.
__device__ Point self_gated(float x, Point gate) {
  return {x * gate.value, gate.value + x * gate.slope};
}

// The normal distribution's mass below x. erfc keeps its accuracy far into the lower tail.
__device__ Point normal_mass(float x) {
  return {erfcf(x * -0.707106781F) / 2, 0.398942280F * exponential(-x * x / 2)};
}

__device__ Point tanh_mass(float x) {
  constexpr auto kSlope = static_cast<float>(kGeluSlope);
  constexpr auto kCubic = static_cast<float>(kGeluCubic);
  const Point gate = sigmoid(kSlope * x * (1 + kCubic * x * x));
  return {gate.value, gate.slope * kSlope * (1 + 3 * kCubic * x * x)};
}

__device__ Point exponential_unit(float x, float scale, float alpha) {
  if (x > 0) return {scale * x, scale};
  const float below = expm1f(x);
  return {scale * alpha * below, scale * alpha * (below + 1)};
}

__device__ Point clamped_swish(float x) {
  constexpr auto kSlope = static_cast<float>(kClampedSwishSlope);
  const float below = x > kSwishLimit ? kSwishLimit : x;
  const Point gate = sigmoid(kSlope * below);
  const Point point = self_gated(below, {gate.value, kSlope * gate.slope});
  return {point.value, x > kSwishLimit ? 0 : point.slope};
}

// Calls body(i, the function at z's element i). The choice is made once for the pack.
template <class Body>
__device__ void evaluate(Nonlinearity function, const Pack& z, const Body& body) {
  const auto apply = [&](const auto& formula) { each([&](int i) { body(i, formula(z.at[i])); }); };
  const bool is_scaled = function == Nonlinearity::selu;
  switch (function) {
    case Nonlinearity::identity: return apply([](float x) { return Point{x, 1}; });
    case Nonlinearity::sigmoid: return apply([](float x) { return sigmoid(x); });
    case Nonlinearity::relu: return apply([](float x) { return x <= 0 ? Point{0, 0} : Point{x, 1}; });
    case Nonlinearity::relu2:
      return apply([](float x) { return x <= 0 ? Point{0, 0} : Point{x * x, 2 * x}; });
    case Nonlinearity::gelu: return apply([](float x) { return self_gated(x, normal_mass(x)); });
    case Nonlinearity::gelu_tanh: return apply([](float x) { return self_gated(x, tanh_mass(x)); });
    case Nonlinearity::swish: return apply([](float x) { return self_gated(x, sigmoid(x)); });
    case Nonlinearity::clamped_swish: return apply([](float x) { return clamped_swish(x); });
    case Nonlinearity::elu:
    case Nonlinearity::selu:
      return apply([&](float x) {
        return exponential_unit(x, is_scaled ? static_cast<float>(kSeluScale) : 1,
                                is_scaled ? static_cast<float>(kSeluAlpha) : 1);
      });
  }
}

// A row of x, the row of the bias that goes with it, and what its result is multiplied by.
struct Place {
  int64_t row;
  int64_t expert = 0;
  float weight = 1;
};

// The two parts of x + bias, each `width` wide. Without a gate, the second is ones. Plain SwiGLU has a
// variant, which the other functions' registers do not burden.
template <class T, bool kSwiGlu>
struct Inputs {
  ActivationKind kind;
  Matrix<T> x;
  Matrix<float> bias;
  int64_t width;

  __device__ Nonlinearity function() const { return kSwiGlu ? Nonlinearity::swish : kind.function; }
  __device__ bool gated() const { return kSwiGlu || kind.gated; }
  __device__ Pack part(const Place& place, int index, int64_t col) const {
    if (index == 1 && !gated()) return {{1, 1, 1, 1, 1, 1, 1, 1}};
    Pack z = load(&x(place.row, index * width + col), width - col);
    if (!kSwiGlu && bias) z += load(&bias(place.expert, index * width + col), width - col);
    return z;
  }

  // What the function's value is multiplied by.
  __device__ Point gated_by(float second) const {
    if (function() != Nonlinearity::clamped_swish || !gated()) return {second, 1};
    return fabsf(second) > kSwishLimit ? Point{copysignf(kSwishLimit, second) + 1, 0} : Point{second + 1, 1};
  }

  __device__ void activate(const Place& place, const Matrix<T>& y) const {
    for_packs_of_block(width, [&](int64_t col) {
      Pack out = part(place, 1, col);
      evaluate(function(), part(place, 0, col), [&](int i, Point point) {
        out.at[i] = point.value * gated_by(out.at[i]).value * place.weight;
      });
      y.put(place.row, col, out);
    });
  }

  // Calls body(column, the activations before their weight, dy).
  template <class Body>
  __device__ void differentiate(const Place& place, const Matrix<T>& dy, const Matrix<T>& dx,
                                const Body& body) const {
    for_packs_of_block(width, [&](int64_t col) {
      const Pack given = dy.pack(place.row, col);
      Pack d_first;
      Pack d_second = part(place, 1, col);
      Pack y;
      evaluate(function(), part(place, 0, col), [&](int i, Point point) {
        const Point second = gated_by(d_second.at[i]);
        const float passed = given.at[i] * place.weight;
        d_first.at[i] = passed * point.slope * second.value;
        d_second.at[i] = passed * point.value * second.slope;
        y.at[i] = point.value * second.value;
      });
      store(&dx(place.row, col), width - col, d_first);
      if (gated()) dx.put(place.row, width + col, d_second);
      body(col, y, given);
    });
  }
};

template <class T, bool kSwiGlu>
__global__ void activate_kernel(Inputs<T, kSwiGlu> in, Matrix<T> y) {
  in.activate({blockIdx.x}, y);
}

template <class T, bool kSwiGlu>
__global__ void activate_grad_kernel(Inputs<T, kSwiGlu> in, Matrix<T> dy, Matrix<T> dx) {
  in.differentiate({blockIdx.x}, dy, dx, [](int64_t /*col*/, const Pack& /*y*/, const Pack& /*dy*/) {});
}

template <class T, bool kSwiGlu>
__global__ void activate_slots_kernel(SlotTable table, Inputs<T, kSwiGlu> in, Matrix<T> y) {
  const int64_t rows = table.rows_in_use();
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const SlotTable::Choice choice = table.choice_in(row);
    in.activate({row, choice.expert, choice.weight}, y);
  }
}

template <class T, bool kSwiGlu, class Total>
__global__ void activate_slots_grad_kernel(SlotTable table, Inputs<T, kSwiGlu> in, Matrix<T> dy, Matrix<T> dx,
                                           Matrix<T> y, float units_in_one, Matrix<Total> d_weights) {
  const int64_t rows = table.rows_in_use();
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const SlotTable::Choice choice = table.choice_in(row);
    Total dot = 0;
    in.differentiate({row, choice.expert, choice.weight}, dy, dx,
                     [&](int64_t col, Pack values, const Pack& given) {
                       each([&](int i) {
                         dot += term_of<Total>(values.at[i] * given.at[i], units_in_one);
                         values.at[i] *= choice.weight;
                       });
                       y.put(row, col, values);
                     });
    dot = reduce_block(dot, Sum{});
    if (threadIdx.x == 0) d_weights(choice.token, choice.index) = dot;
  }
}

template <class Body>
void with_activation_variant(ActivationKind kind, const Tensor& x, const Tensor& bias, const Body& body) {
  with_type(x, [&]<class T>(T) {
    if (kind.function == Nonlinearity::swish && kind.gated && !bias)
      return body.template operator()<T, true>();
    body.template operator()<T, false>();
  });
}

}  // namespace

void activate(const Queue& queue, ActivationKind kind, const Tensor& x, const Tensor& bias, const Tensor& y) {
  with_activation_variant(kind, x, bias, [&]<class T, bool kSwiGlu>() {
    launch("to launch activate", activate_kernel<T, kSwiGlu>, blocks(y.rows), threads_for(y.cols), 0, queue,
           Inputs<T, kSwiGlu>{kind, x, as_row(bias), y.cols}, y);
  });
}

void activate_grad(const Queue& queue, ActivationKind kind, const Tensor& x, const Tensor& bias,
                   const Tensor& dy, const Tensor& dx) {
  with_activation_variant(kind, x, bias, [&]<class T, bool kSwiGlu>() {
    launch("to launch activate_grad", activate_grad_kernel<T, kSwiGlu>, blocks(dy.rows), threads_for(dy.cols),
           0, queue, Inputs<T, kSwiGlu>{kind, x, as_row(bias), dy.cols}, dy, dx);
  });
}

void activate_slots(const Queue& queue, const SlotTable& table, ActivationKind kind, const Tensor& x,
                    const Tensor& bias, const Tensor& y) {
  with_activation_variant(kind, x, bias, [&]<class T, bool kSwiGlu>() {
    launch("to launch activate_slots", activate_slots_kernel<T, kSwiGlu>,
           blocks(blocks_for_rows(queue, y.rows)), threads_for(y.cols), 0, queue, table,
           Inputs<T, kSwiGlu>{kind, x, by_expert(bias, x.cols), y.cols}, y);
  });
}

void activate_slots_grad(const Queue& queue, const SlotTable& table, ActivationKind kind, float units_in_one,
                         const SlotGradTensors& tensors) {
  const SlotGradTensors& t = tensors;
  with_activation_variant(kind, t.x, t.bias, [&]<class T, bool kSwiGlu>() {
    with_sum_type(t.d_weights, [&]<class Total>(Total) {
      launch("to launch activate_slots_grad", activate_slots_grad_kernel<T, kSwiGlu, Total>,
             blocks(blocks_for_rows(queue, t.y.rows)), threads_for(t.y.cols), kReduceSharedBytes, queue,
             table, Inputs<T, kSwiGlu>{kind, t.x, by_expert(t.bias, t.x.cols), t.y.cols}, t.dy, t.dx, t.y,
             units_in_one, t.d_weights);
    });
  });
}

}  // namespace kerf::cuda

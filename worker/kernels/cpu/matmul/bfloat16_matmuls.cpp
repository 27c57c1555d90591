#include "worker/kernels/cpu/matmul/bfloat16_matmuls.h"

#include <oneapi/dnnl/dnnl.hpp>

#include <array>
#include <map>

#include "core/error.h"
#include "worker/kernels/cpu/kernels.h"

namespace kerf::cpu {
namespace {

// Factors are rounded a block at a time, so that the copies stay small.
constexpr int64_t kBlockSide = 1536;

using Layout = dnnl::memory::desc;

Layout layout_of(const Tensor& matrix, Form form) {
  const auto type =
      matrix.dtype == DType::float32 ? dnnl::memory::data_type::f32 : dnnl::memory::data_type::bf16;
  if (form == Form::plain) return {{matrix.rows, matrix.cols}, type, dnnl::memory::dims{matrix.stride, 1}};
  return {{matrix.cols, matrix.rows}, type, dnnl::memory::dims{1, matrix.stride}};
}

// Those rows and columns of the factor, as it is after any transposing.
Tensor rounded_block(const Tensor& factor, Form form, Range rows, Range cols, float* memory) {
  if (form == Form::transposed) std::swap(rows, cols);
  const Tensor copy = Tensor::dense(memory, DType::bfloat16, rows.size(), cols.size());
  round_to_bfloat16(factor.row_slice(rows).col_slice(cols), copy);
  return copy;
}

template <class Body>
void for_each_block(int64_t count, const Body& body) {
  const int64_t size = round_up(ceil_div(count, ceil_div(count, kBlockSide)), 64);
  for (int64_t index = 0; index * size < count; ++index) body(block(count, size, index));
}

}  // namespace

struct Bfloat16Matmuls::Library {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  std::map<std::array<int64_t, 7>, dnnl::matmul> kernels;  // a run has few shapes

  void run(const Matmul& matmul) {
    const Layout a = layout_of(matmul.a, matmul.a_form);
    const Layout b = layout_of(matmul.b, matmul.b_form);
    const Layout c = layout_of(matmul.c, Form::plain);
    dnnl::matmul& kernel = kernels[{matmul.c.rows, matmul.c.cols, matmul.c.stride, matmul.depth(),
                                    static_cast<int64_t>(matmul.a_form), static_cast<int64_t>(matmul.b_form),
                                    static_cast<int64_t>(matmul.accumulates)}];
    if (!kernel) {
      dnnl::post_ops after;
      if (matmul.accumulates) after.append_sum();
      dnnl::primitive_attr attributes;
      attributes.set_post_ops(after);
#if DNNL_VERSION_MAJOR >= 3
      kernel = dnnl::matmul::primitive_desc(engine, a, b, c, attributes);
#else
      kernel = dnnl::matmul::primitive_desc(dnnl::matmul::desc(a, b, c), attributes, engine);
#endif
    }
    kernel.execute(stream, {{DNNL_ARG_SRC, {a, engine, matmul.a.data}},
                            {DNNL_ARG_WEIGHTS, {b, engine, matmul.b.data}},
                            {DNNL_ARG_DST, {c, engine, matmul.c.data}}});
    stream.wait();
  }
};

Bfloat16Matmuls::Bfloat16Matmuls() : library_(std::make_unique<Library>()) {}

Bfloat16Matmuls::~Bfloat16Matmuls() = default;

int64_t Bfloat16Matmuls::workspace_floats() {
  return kBlockSide * kBlockSide;  // two blocks, of half the width
}

void Bfloat16Matmuls::multiply(const Matmul& matmul, float* workspace) try {
  for_each_block(matmul.depth(), [&](Range terms) {
    for_each_block(matmul.c.rows, [&](Range rows) {
      const Tensor a = rounded_block(matmul.a, matmul.a_form, rows, terms, workspace);
      for_each_block(matmul.c.cols, [&](Range cols) {
        const Tensor b =
            rounded_block(matmul.b, matmul.b_form, terms, cols, workspace + workspace_floats() / 2);
        library_->run({matmul.a_form, a, matmul.b_form, b, matmul.c.row_slice(rows).col_slice(cols),
                       matmul.accumulates || terms.begin > 0});
      });
    });
  });
} catch (const dnnl::error& failure) {
  throw Error("oneDNN failed on a {} x {} x {} matmul in bfloat16: {}", matmul.c.rows, matmul.c.cols,
              matmul.depth(), failure.what());
}

}  // namespace kerf::cpu

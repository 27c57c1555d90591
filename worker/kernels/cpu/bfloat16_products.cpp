#include "worker/kernels/cpu/bfloat16_products.h"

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

struct Bfloat16Products::Library {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  std::map<std::array<int64_t, 7>, dnnl::matmul> kernels;  // a run has few shapes

  void run(const Product& product) {
    const Layout a = layout_of(product.a, product.a_form);
    const Layout b = layout_of(product.b, product.b_form);
    const Layout c = layout_of(product.c, Form::plain);
    dnnl::matmul& kernel =
        kernels[{product.c.rows, product.c.cols, product.c.stride, product.depth(),
                 static_cast<int64_t>(product.a_form), static_cast<int64_t>(product.b_form),
                 static_cast<int64_t>(product.accumulates)}];
    if (!kernel) {
      dnnl::post_ops after;
      if (product.accumulates) after.append_sum();
      dnnl::primitive_attr attributes;
      attributes.set_post_ops(after);
#if DNNL_VERSION_MAJOR >= 3
      kernel = dnnl::matmul::primitive_desc(engine, a, b, c, attributes);
#else
      kernel = dnnl::matmul::primitive_desc(dnnl::matmul::desc(a, b, c), attributes, engine);
#endif
    }
    kernel.execute(stream, {{DNNL_ARG_SRC, {a, engine, product.a.data}},
                            {DNNL_ARG_WEIGHTS, {b, engine, product.b.data}},
                            {DNNL_ARG_DST, {c, engine, product.c.data}}});
    stream.wait();
  }
};

Bfloat16Products::Bfloat16Products() : library_(std::make_unique<Library>()) {}

Bfloat16Products::~Bfloat16Products() = default;

int64_t Bfloat16Products::workspace_floats() {
  return kBlockSide * kBlockSide;  // two blocks, of half the width
}

void Bfloat16Products::multiply(const Product& product, float* workspace) try {
  for_each_block(product.depth(), [&](Range terms) {
    for_each_block(product.c.rows, [&](Range rows) {
      const Tensor a = rounded_block(product.a, product.a_form, rows, terms, workspace);
      for_each_block(product.c.cols, [&](Range cols) {
        const Tensor b =
            rounded_block(product.b, product.b_form, terms, cols, workspace + workspace_floats() / 2);
        library_->run({product.a_form, a, product.b_form, b, product.c.row_slice(rows).col_slice(cols),
                       product.accumulates || terms.begin > 0});
      });
    });
  });
} catch (const dnnl::error& failure) {
  throw Error("oneDNN failed on a {} x {} x {} product in bfloat16: {}", product.c.rows, product.c.cols,
              product.depth(), failure.what());
}

}  // namespace kerf::cpu

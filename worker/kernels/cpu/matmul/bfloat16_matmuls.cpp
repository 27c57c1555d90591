#include "worker/kernels/cpu/matmul/bfloat16_matmuls.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl.hpp>

#include <array>
#include <exception>
#include <map>

#include "core/error.h"
#include "worker/kernels/cpu/kernels.h"
#include "worker/kernels/cpu/matmul/shares.h"

namespace kerf::cpu {
namespace {

// Factors are rounded a block at a time, so that the copies stay small.
constexpr int64_t kBlockSide = 896;
static_assert(kBlockSide * kBlockSide <= kMatmulThreadFloats, "two blocks, of half the width");

using Layout = dnnl::memory::desc;

Layout layout_of(const Tensor& matrix, Form form) {
  const auto type =
      matrix.dtype == DType::float32 ? dnnl::memory::data_type::f32 : dnnl::memory::data_type::bf16;
  if (form == Form::plain) return {{matrix.rows, matrix.cols}, type, dnnl::memory::dims{matrix.stride, 1}};
  return {{matrix.cols, matrix.rows}, type, dnnl::memory::dims{1, matrix.stride}};
}

Tensor rounded_block(const Tensor& part, float* memory) {
  const Tensor copy = Tensor::dense(memory, DType::bfloat16, part.rows, part.cols);
  round_to_bfloat16(part, copy);
  return copy;
}

template <class Body>
void for_each_block(int64_t count, const Body& body, int64_t most = kBlockSide) {
  const int64_t size = round_up(ceil_div(count, ceil_div(count, most)), 64);
  for (int64_t index = 0; index * size < count; ++index) body(block(count, size, index));
}

}  // namespace

struct Bfloat16Matmuls::Library {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  std::map<std::array<int64_t, 10>, std::pair<dnnl::matmul, Layout>>
      kernels;  // with their scratch; a run has few shapes
  // One for each of the rank's threads.
  struct Piece {
    dnnl::stream stream;
    dnnl::matmul kernel;
    std::unordered_map<int, dnnl::memory> arguments;
    std::vector<std::byte> scratch;
  };
  std::vector<Piece> pieces;

  // It is made for one thread.
  const std::pair<dnnl::matmul, Layout>& kernel_for(const Matmul& matmul) {
    auto& found =
        kernels[{matmul.c.rows, matmul.c.cols, matmul.depth(), matmul.a.stride, matmul.b.stride,
                 matmul.c.stride, static_cast<int64_t>(matmul.a_form), static_cast<int64_t>(matmul.b_form),
                 static_cast<int64_t>(matmul.accumulates), static_cast<int64_t>(matmul.c.dtype)}];
    if (found.first) return found;
    const Layout a = layout_of(matmul.a, matmul.a_form);
    const Layout b = layout_of(matmul.b, matmul.b_form);
    const Layout c = layout_of(matmul.c, Form::plain);
    dnnl::post_ops after;
    if (matmul.accumulates) after.append_sum();
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(after);
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    const int threads = omp_get_max_threads();
    omp_set_num_threads(1);
#if DNNL_VERSION_MAJOR >= 3
    const dnnl::matmul::primitive_desc chosen(engine, a, b, c, attributes);
#else
    const dnnl::matmul::primitive_desc chosen(dnnl::matmul::desc(a, b, c), attributes, engine);
#endif
    found = {chosen, chosen.scratchpad_desc()};
    omp_set_num_threads(threads);
    return found;
  }

  void prepare(const Matmul& matmul, Piece& piece) {
    const auto& [kernel, scratch] = kernel_for(matmul);
    piece.kernel = kernel;
    piece.scratch.resize(std::max(piece.scratch.size(), scratch.get_size()));
    piece.arguments = {{DNNL_ARG_SRC, {layout_of(matmul.a, matmul.a_form), engine, matmul.a.data}},
                       {DNNL_ARG_WEIGHTS, {layout_of(matmul.b, matmul.b_form), engine, matmul.b.data}},
                       {DNNL_ARG_DST, {layout_of(matmul.c, Form::plain), engine, matmul.c.data}},
                       {DNNL_ARG_SCRATCHPAD, {scratch, engine, piece.scratch.data()}}};
  }

  // The pieces are the same however many threads are working, and so are the bits.
  void run(const Matmul& matmul) {
    int64_t count = 0;
    for (int64_t index = 0; index < std::ssize(pieces); ++index) {
      const auto [rows, cols] =
          first_rectangle({{0, matmul.c.rows}, {0, matmul.c.cols}}, 32, 64, false, std::ssize(pieces), index);
      if (rows.empty() || cols.empty()) continue;
      const Range terms{0, matmul.depth()};
      prepare({matmul.a_form, matmul.left_of(rows, terms), matmul.b_form, matmul.right_of(terms, cols),
               matmul.c.row_slice(rows).col_slice(cols), matmul.accumulates},
              pieces[count++]);
    }
    std::vector<std::exception_ptr> failures(count);
#pragma omp parallel for
    for (int64_t index = 0; index < count; ++index) {
      try {
        pieces[index].kernel.execute(pieces[index].stream, pieces[index].arguments);
        pieces[index].stream.wait();
      } catch (const dnnl::error&) {
        failures[index] = std::current_exception();
      }
    }
    for (const std::exception_ptr& failure : failures) {
      if (failure) std::rethrow_exception(failure);
    }
  }
};

Bfloat16Matmuls::Bfloat16Matmuls(int threads) : threads_(threads) {}

Bfloat16Matmuls::~Bfloat16Matmuls() = default;

void Bfloat16Matmuls::multiply(const Matmul& matmul) try {
  if (!library_) library_ = std::make_unique<Library>();
  while (std::ssize(library_->pieces) < threads_)
    library_->pieces.push_back({dnnl::stream(library_->engine)});
  if (matmul.c.dtype == DType::float32) return library_->run(matmul);
  // oneDNN keeps all of a bf16 result in float32 first. In blocks, that stays within what the plan allows a
  // thread.
  const Range terms{0, matmul.depth()};
  for_each_block(matmul.c.rows, [&](Range rows) {
    const auto run_block = [&](Range cols) {
      library_->run({matmul.a_form, matmul.left_of(rows, terms), matmul.b_form, matmul.right_of(terms, cols),
                     matmul.c.row_slice(rows).col_slice(cols), matmul.accumulates});
    };
    for_each_block(matmul.c.cols, run_block, threads_ * kBlockSide * kBlockSide / rows.size());
  });
} catch (const dnnl::error& failure) {
  throw Error("oneDNN failed on a {} x {} x {} matmul in bfloat16: {}", matmul.c.rows, matmul.c.cols,
              matmul.depth(), failure.what());
}

void Bfloat16Matmuls::round_and_multiply(const Matmul& matmul, float* workspace) {
  for_each_block(matmul.depth(), [&](Range terms) {
    for_each_block(matmul.c.rows, [&](Range rows) {
      const Tensor a = rounded_block(matmul.left_of(rows, terms), workspace);
      for_each_block(matmul.c.cols, [&](Range cols) {
        const Tensor b = rounded_block(matmul.right_of(terms, cols), workspace + kBlockSide * kBlockSide / 2);
        multiply({matmul.a_form, a, matmul.b_form, b, matmul.c.row_slice(rows).col_slice(cols),
                  matmul.accumulates || terms.begin > 0});
      });
    });
  });
}

}  // namespace kerf::cpu

#include "worker/kernels/cpu/matmul/matmul.h"

#include <hwy/targets.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/random.h"
#include "model/graph/cpu_workspace.h"
#include "tests/support/problem.h"
#include "tests/support/property.h"
#include "worker/kernels/cpu/cpu_device.h"
#include "worker/kernels/cpu/matmul/bfloat16_matmuls.h"

namespace kerf::test {
namespace {

using cpu::Form;
using cpu::Split;

// Normal numbers in a frame of NaN, which would spread if it were read, and must not be written.
class FramedMatrix {
 public:
  FramedMatrix(int64_t rows, int64_t cols, int64_t margin, const char* site)
      : memory_((rows + 2) * (cols + margin), std::numeric_limits<float>::quiet_NaN()),
        inside_(Tensor::dense(memory_.data(), DType::float32, rows + 2, cols + margin)
                    .row_slice({1, rows + 1})
                    .col_slice({margin, margin + cols})) {
    for (int64_t row = 0; row < rows; ++row)
      Random(1, site).fill_normal(row * cols, std::span(inside_.row(row), cols));
  }

  const Tensor& tensor() const { return inside_; }
  bool has_its_frame() const {
    return std::ranges::count_if(memory_, [](float x) { return !std::isnan(x); }) == inside_.size();
  }
  // Row by row, as it is after any transposing.
  std::vector<double> values(Form form = Form::plain, DType rounded = DType::float32) const {
    std::vector<double> all(inside_.size());
    for (int64_t row = 0; row < inside_.rows; ++row) {
      for (int64_t col = 0; col < inside_.cols; ++col) {
        all[form == Form::plain ? row * inside_.cols + col : col * inside_.rows + row] =
            rounded_to(rounded, inside_.row(row)[col]);
      }
    }
    return all;
  }

 private:
  std::vector<float> memory_;
  Tensor inside_;
};

struct MatmulCase {
  int64_t rows, cols, depth;
  Form a_form = Form::plain;
  Form b_form = Form::plain;
  bool accumulates = false;
  int64_t margin = 3;

  FramedMatrix factor(Form form, int64_t height, int64_t width, const char* site) const {
    return form == Form::plain ? FramedMatrix(height, width, margin, site)
                               : FramedMatrix(width, height, margin, site);
  }

  std::vector<double> exact(DType factors) const {
    const std::vector<double> a = factor(a_form, rows, depth, "a").values(a_form, factors);
    const std::vector<double> b = factor(b_form, depth, cols, "b").values(b_form, factors);
    std::vector<double> c = FramedMatrix(rows, cols, 0, "c").values();
    for (int64_t row = 0; row < rows; ++row) {
      double* out = &c[row * cols];
      if (!accumulates) std::fill_n(out, cols, 0.0);
      for (int64_t k = 0; k < depth; ++k) {
        const double left = a[row * depth + k];
        const double* right = &b[k * cols];
        for (int64_t col = 0; col < cols; ++col) out[col] += left * right[col];
      }
    }
    return c;
  }

  std::vector<double> by_kernel(DType factors, int threads,
                                const cpu::Blocking& blocking = {0, 1 << 16}) const {
    const auto device = make_cpu_device(threads);
    const FramedMatrix a = factor(a_form, rows, depth, "a");
    const FramedMatrix b = factor(b_form, depth, cols, "b");
    const FramedMatrix c(rows, cols, margin, "c");
    const cpu::Matmul matmul{a_form, a.tensor(), b_form, b.tensor(), c.tensor(), accumulates};
    const int64_t floats = threads * cpu::kMatmulThreadFloats;
    const DeviceMemory memory = device->allocate(floats * size_of(DType::float32));
    std::memset(memory.get(), 0xff, floats * sizeof(float));  // NaN
    auto* workspace = reinterpret_cast<float*>(memory.get());
    if (factors == DType::float32) {
      cpu::multiply(matmul, blocking, workspace);
    } else {
      cpu::Bfloat16Matmuls(3).round_and_multiply(matmul, workspace);
    }
    EXPECT_TRUE(c.has_its_frame());
    return c.values();
  }

  testing::AssertionResult is_right(DType factors, const std::vector<double>& wanted, int threads) const {
    return are_close({{"c", by_kernel(factors, threads)}}, {{"c", wanted}}, 2e-6)
           << rows << " x " << cols << " x " << depth << " on " << threads << " threads";
  }
};

// Each outgrows a block in some directions, and ends in a partial one; in the forms of a layer's three
// matmuls.
std::vector<MatmulCase> large_matmuls() {
  std::vector<MatmulCase> cases;
  for (const auto& [rows, cols, depth] :
       {std::array{2405, 19, 70}, {7, 4200, 35}, {13, 33, 3100}, {101, 283, 531}, {390, 130, 1030}}) {
    cases.push_back({rows, cols, depth, Form::plain, Form::transposed});
    cases.push_back({rows, cols, depth, Form::plain, Form::plain});
    cases.push_back({rows, cols, depth, Form::transposed, Form::plain, true});
  }
  return cases;
}

class Matmuls : public testing::Test {
 protected:
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

TEST_F(Matmuls, OfAnyShapeAndFormMatchFloat64OnEveryInstructionSet) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    EXPECT_TRUE(holds([] {
      const auto form = [] { return pick(0, 1) == 0 ? Form::plain : Form::transposed; };
      const MatmulCase matmul{pick(1, 60), pick(1, 150),    pick(1, 70), form(),
                              form(),      pick(0, 1) == 1, pick(0, 5)};
      RC_ASSERT(static_cast<bool>(matmul.is_right(DType::float32, matmul.exact(DType::float32), pick(1, 2))));
      const cpu::Blocking other{static_cast<int>(pick(0, cpu::register_tiles() - 1)), pick(1, 1 << 13),
                                static_cast<Split>(pick(0, 2)), pick(0, 1) == 1};
      RC_ASSERT(matmul.by_kernel(DType::float32, 2, other) == matmul.by_kernel(DType::float32, 1));
    })) << hwy::TargetName(target);
  }
}

TEST_F(Matmuls, OfManyBlocksMatchFloat64WithTheSameBitsForAnyThreadsAndBlocking) {
  const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  for (const MatmulCase& matmul : large_matmuls()) {
    const std::vector<double> wanted = matmul.exact(DType::float32);
    for (const int64_t target : targets) {
      hwy::SetSupportedTargetsForTest(target);
      EXPECT_TRUE(matmul.is_right(DType::float32, wanted, 1)) << hwy::TargetName(target);
      const std::vector<double> alone = matmul.by_kernel(DType::float32, 1);
      for (int tile = 0; tile < cpu::register_tiles(); ++tile) {
        // More threads than cores fall behind one another, and so steal.
        for (const auto& [threads, floats, split] : {std::tuple<int, int64_t, Split>{2, 1 << 12, Split::rows},
                                                     {3, 1 << 13, Split::depth},
                                                     {5, 1 << 14, Split::rows},
                                                     {6, cpu::kMostBlockFloats, Split::least_packing}})
          EXPECT_TRUE(matmul.by_kernel(DType::float32, threads, {tile, floats, split, threads != 5}) ==
                      alone);
      }
    }
  }
}

TEST_F(Matmuls, InBfloat16RoundOnlyTheirFactors) {
  if (!cpu_has_bfloat16()) GTEST_SKIP() << "this CPU has neither AMX nor AVX-512 BF16";
  std::vector<MatmulCase> cases = large_matmuls();
  cases.push_back({1, 1, 1, Form::plain, Form::transposed});
  cases.push_back({5, 3, 1, Form::transposed, Form::plain, true});
  for (const MatmulCase& matmul : cases) {
    EXPECT_TRUE(matmul.is_right(DType::bfloat16, matmul.exact(DType::bfloat16), 2));
    EXPECT_TRUE(matmul.by_kernel(DType::bfloat16, 1) == matmul.by_kernel(DType::bfloat16, 3))
        << "whoever works";
  }
}

TEST(CpuDevice, TakesDenormalsForZeroOnAllItsThreadsWhileItLasts) {
  const auto halved = [] {
    constexpr int64_t kRows = 96;
    std::vector<float> smallest(kRows, std::numeric_limits<float>::min());
    std::vector<float> halves(kRows);
    float half = 0.5F;
    const DeviceMemory workspace = allocate_on_host(3 * cpu::kMatmulThreadFloats * size_of(DType::float32));
    cpu::multiply(
        {Form::plain, Tensor::dense(smallest.data(), DType::float32, kRows, 1), Form::plain,
         Tensor::dense(&half, DType::float32, 1, 1), Tensor::dense(halves.data(), DType::float32, kRows, 1)},
        {}, reinterpret_cast<float*>(workspace.get()));
    return std::ranges::count_if(halves, [](float x) { return std::bit_cast<uint32_t>(x) != 0; });
  };
  auto device = make_cpu_device(3);
  EXPECT_EQ(halved(), 0);
  device.reset();
  EXPECT_EQ(halved(), 96);
}

}  // namespace
}  // namespace kerf::test

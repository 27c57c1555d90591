#include "tests/support/runs.h"
#include "worker/kernels/cpu/cpu_device.h"

namespace kerf::test {
namespace {

class CpuBfloat16 : public testing::Test {
 protected:
  void SetUp() override {
    if (!cpu_has_bfloat16()) GTEST_SKIP() << "this CPU has neither AMX nor AVX-512 BF16";
  }

  const Workbench bench;
  const Words halved{"train.dtype=bfloat16"};
};

// After one step, the first moment is a tenth of the gradient.
TEST_F(CpuBfloat16, GivesTheGradientOfFloat32ToItsPrecisionOnAnyLayout) {
  const Words one_step{"train.steps=1", "optimizer.clip=0"};
  bench.train("full", {}, one_step);
  const Tensors wanted = bench.state("full", State::first_moment);
  for (const Mesh& mesh : {Mesh{}, Mesh{2, 2, 2}}) {
    const std::string name = "half" + std::to_string(mesh.size());
    EXPECT_THAT(bench.train(name, mesh, one_step + halved), testing::HasSubstr("cpu in bfloat16"));
    EXPECT_TRUE(are_close(bench.state(name, State::first_moment), wanted, 0.05));
    EXPECT_FALSE(are_close(bench.state(name, State::first_moment), wanted, 1e-3));
  }
}

TEST_F(CpuBfloat16, ResumesBitForBit) {
  const Words keys = halved + Words{"train.threads=2"};
  bench.train("straight", {}, keys);
  bench.train("stopped", {}, keys + Words{"run.stop_after=1"});
  bench.train("stopped", {}, keys);
  bench.expect_same_bits("stopped", "straight");
}

#ifdef __x86_64__
TEST(InstructionSets, CanBeLimitedAndThenRefuseBfloat16) {
  Workbench bench;
  bench.train("best");
  bench.environment = {"KERF_MAX_ISA=sse4"};
  EXPECT_THAT(bench.train("limited"), testing::HasSubstr("SSE4 kernels"));
  EXPECT_TRUE(bench.agree("limited", "best"));
  expect_one_error(run_kerf(2, bench.arguments("half", {"train.dtype=bfloat16"}), bench.environment), 2,
                   "needs a GPU, or a CPU with AMX or AVX-512 BF16");
  expect_one_error(run_kerf(2, bench.arguments("odd"), {"KERF_MAX_ISA=mmx"}), 2,
                   "must be avx512, avx2 or sse4");
}
#endif

}  // namespace
}  // namespace kerf::test

#include "coordinator/setup/backend_choice.h"
#include "coordinator/setup/cores.h"
#include "tests/support/configs.h"
#include "tests/support/files.h"

namespace kerf::test {
namespace {

TEST(Backend, OneHostWithoutItsGpuDoesNotMakeACpuJob) {
  const auto cluster = from_text<proto::Cluster>(
      R"(ranks { host: "a" gpu { id: "1" } } ranks { host: "b" why_no_gpu: "no driver" })");
  EXPECT_THAT([&] { choose_backend({}, cluster); }, RefusedWith("rank 1 on b has no usable GPU: no driver"));
}

TEST(Backend, Bfloat16OnACpuNeedsAvx512Kernels) {
  const auto config =
      from_text<proto::Config>("train { dtype: PRECISION_BFLOAT16 instruction_set: INSTRUCTION_SET_AVX2 }");
  const auto cluster = from_text<proto::Cluster>("ranks { instruction_set: INSTRUCTION_SET_AVX512 }");
  EXPECT_THAT([&] { choose_backend(config, cluster); }, RefusedWith("but train.instruction_set=avx2"));
}

TEST(Cores, AreSharedAmongTheRanksThatMayUseThem) {
  const auto cluster = from_text<proto::Cluster>(R"(
      ranks { host: "a" cpus: [0, 1, 2, 3, 4, 5] host_cpus: 6 }
      ranks { host: "a" cpus: [0, 1, 2, 3, 4, 5] host_cpus: 6 }
      ranks { host: "a" cpus: [0, 1, 2, 3, 4, 5] host_cpus: 6 }
      ranks { host: "b" cpus: [0, 1, 2] host_cpus: 16 }
      ranks { host: "b" cpus: [3] host_cpus: 16 }
      ranks { host: "b" cpus: [3] host_cpus: 16 })");
  EXPECT_EQ(share_cores(cluster), (std::vector{2, 2, 2, 3, 1, 1}));
  EXPECT_THAT(idle_cores_note(cluster),
              testing::Optional(testing::HasSubstr("on b are bound to 4 of its 16")));
}

}  // namespace
}  // namespace kerf::test

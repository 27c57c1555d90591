#include <hwy/targets.h>

#include <cmath>
#include <numeric>
#include <set>

#include "core/random.h"
#include "tests/support/device_checks.h"
#include "tests/support/reference.h"
#include "worker/kernels/cpu/cpu_device.h"

namespace kerf::test {
namespace {

constexpr double kTolerance = 2e-5;

class Kernels : public testing::TestWithParam<OpCase> {
 protected:
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

TEST_P(Kernels, MatchTheReferenceOnEveryInstructionSet) {
  const Problem problem(GetParam());
  const Tensors wanted = run_reference(problem);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const int threads : {1, 2, 3}) {
      const auto device = make_cpu_device(threads);
      EXPECT_TRUE(are_close(run_on(*device, problem), wanted, kTolerance)) << device->description();
    }
  }
}

TEST_P(Kernels, RepeatTheirBits) {
  const Problem problem(GetParam());
  const auto device = make_cpu_device(3);
  const Tensors first = run_on(*device, problem);
  EXPECT_EQ(run_on(*device, problem), first);
}

TEST_P(Kernels, MatchTheReferenceInBfloat16) {
  if (!cpu_has_bfloat16()) GTEST_SKIP() << "this CPU has neither AMX nor AVX-512 BF16";
  if (GetParam().name.starts_with("exact")) GTEST_SKIP() << "a CPU's exact sums are float32";
  check_op_case(*make_cpu_device(3), GetParam(), DType::bfloat16);
}

// Along random directions, one given tensor at a time: the kernels' gradient and the reference's against
// central differences of the float64 forward pass.
class TrainingKernels : public Kernels {};

TEST_P(TrainingKernels, HaveTheGradientsOfFiniteDifferences) {
  Problem problem(GetParam());
  const Program& program = problem.program;
  std::map<ValueId, ValueId> gradient_of;
  for (size_t i = 0; i < program.ports.input_gradients.size(); ++i)
    gradient_of[program.ports.inputs[i]] = program.ports.input_gradients[i];
  Graph graph = program.graph;
  for (const Parameter& parameter : program.graph.parameters()) {
    if (!parameter.is_trained()) continue;
    const ValueId weight = graph.parameter(parameter);
    gradient_of[weight] = graph.gradient_of_parameter(weight);
    std::ranges::fill(problem.given.at(gradient_of[weight]), 0);
  }
  const Tensors by_reference = run_reference(problem);
  const Tensors by_kernels = run_on(*make_cpu_device(2), problem);

  for (const auto& [id, gradient] : gradient_of) {
    const std::vector<double> start = problem.given.at(id);
    for (int trial = 0; trial < 2; ++trial) {
      const Random random(trial, problem.label(id));
      std::vector<double> direction(start.size());
      for (size_t i = 0; i < start.size(); ++i) direction[i] = random.normal(i);
      const auto objective_at = [&](double distance) {
        for (size_t i = 0; i < start.size(); ++i) problem.given[id][i] = start[i] + distance * direction[i];
        return objective(problem);
      };
      constexpr double kStep = 1e-6;
      const double slope = (objective_at(kStep) - objective_at(-kStep)) / (2 * kStep);
      problem.given[id] = start;

      const std::vector<double>& exact = by_reference.at(problem.label(gradient));
      const std::vector<double>& rounded = by_kernels.at(problem.label(gradient));
      const double norm = std::sqrt(std::inner_product(exact.begin(), exact.end(), exact.begin(), 0.0));
      ASSERT_GT(norm, 0) << problem.label(id);
      EXPECT_NEAR(std::inner_product(exact.begin(), exact.end(), direction.begin(), 0.0), slope, 1e-6 * norm)
          << problem.label(id);
      EXPECT_NEAR(std::inner_product(rounded.begin(), rounded.end(), direction.begin(), 0.0), slope,
                  5 * kTolerance * norm)
          << problem.label(id);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, Kernels, testing::ValuesIn(op_cases()), testing::PrintToStringParamName());

std::vector<OpCase> cases_with_gradients() {
  std::vector<OpCase> cases = op_cases();
  std::erase_if(cases, [](const OpCase& op_case) { return op_case.name.starts_with("cached"); });
  return cases;
}
INSTANTIATE_TEST_SUITE_P(Cpu, TrainingKernels, testing::ValuesIn(cases_with_gradients()),
                         testing::PrintToStringParamName());

TEST(OpCases, RunEveryKernel) {
  std::set<size_t> seen;
  for (const OpCase& op_case : op_cases()) {
    const Program program = op_case.build(DType::float32);
    for (const Node& node : program.graph.nodes()) seen.insert(std::get<Kernel>(node).index());
  }
  EXPECT_EQ(seen.size(), std::variant_size_v<Kernel>);
}

// Tensor ranks each keep a copy of a gain, a bias or a table of positions, and may have different numbers of
// threads.
TEST(CpuKernels, CopiedParametersGetTheSameBitsOnAnyNumberOfThreads) {
  for (const char* name : {"residual_norm", "residual_layer_norm", "norm_one_gain", "add_everything", "embed",
                           "experts_of_many_tokens"}) {
    const Problem problem(op_case_named(name));
    const Tensors alone = run_on(*make_cpu_device(1), problem);
    for (const int threads : {2, 3, 5}) EXPECT_EQ(run_on(*make_cpu_device(threads), problem), alone) << name;
  }
}

TEST(CpuKernels, RecomputingAndDeferringChangeNoBit) {
  check_rewritten_backward_passes(*make_cpu_device(1), DType::float32);
  if (cpu_has_bfloat16()) check_rewritten_backward_passes(*make_cpu_device(2), DType::bfloat16);
}

TEST(CpuKernels, FreezingParametersChangesNoOtherGradient) {
  check_frozen_parameters(*make_cpu_device(1), DType::float32);
}

// With more threads than KV heads, several add up the gradients of a head's keys and values, in another
// order.
TEST(CpuKernels, AttentionVariesWithThreadsOnlyByTheRoundingOfKeysAndValues) {
  for (const char* name : {"attention_tiles", "attention_multi_query", "attention_documents",
                           "attention_strided", "attention_everything"}) {
    const Problem problem(op_case_named(name));
    const Tensors alone = run_on(*make_cpu_device(1), problem);
    for (const int threads : {2, 3, 5, 16}) {
      const Tensors shared = run_on(*make_cpu_device(threads), problem);
      EXPECT_TRUE(are_close(shared, alone, 2e-6)) << name << " on " << threads;
      const std::string output = problem.label(problem.program.ports.outputs.front());
      EXPECT_EQ(shared.at(output), alone.at(output)) << name << " on " << threads;
      EXPECT_EQ(run_on(*make_cpu_device(threads), problem), shared) << name << " on " << threads;
    }
  }
}

TEST(CpuKernels, NotANumberReachesTheResults) {
  check_not_a_number_reaches_results(*make_cpu_device(1));
}

}  // namespace
}  // namespace kerf::test

// The CPU kernels' cases and references, on the plug-in that KERF_CUDA_PLUGIN names: a GPU's, or the
// doubles'.

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "tests/support/device_checks.h"
#include "tests/support/reference.h"
#include "worker/backend/gpu_plugin.h"

namespace kerf::test {
namespace {

// They are closed before the process exits, when cuDNN may have unloaded what their plans need.
class Gpus : public testing::Environment {
 public:
  Device& get(bool library_attention) {
    std::unique_ptr<Device>& device = devices_[library_attention];
    if (!device)
      device = load_gpu_plugin().open(
          {.library_attention = library_attention, .repeats_bits = !library_attention});
    return *device;
  }
  void TearDown() override { devices_.clear(); }

 private:
  std::map<bool, std::unique_ptr<Device>> devices_;
};
auto* const kGpus = static_cast<Gpus*>(testing::AddGlobalTestEnvironment(new Gpus));

Device& gpu(bool library_attention = false) {
  return kGpus->get(library_attention);
}

class OwnKernels : public testing::TestWithParam<OpCase> {};

TEST_P(OwnKernels, MatchTheReferenceAndRepeatTheirBits) {
  for (const DType dtype : {DType::float32, DType::bfloat16}) check_op_case(gpu(), GetParam(), dtype);
}

INSTANTIATE_TEST_SUITE_P(Cuda, OwnKernels, testing::ValuesIn(op_cases()), testing::PrintToStringParamName());

TEST(OwnKernelsOfTheOptimizer, AddSquares) {
  check_add_squares(gpu());
  check_exact_squares(gpu());
}

TEST(OwnKernelsOfTheOptimizer, Checksums) {
  check_checksums(gpu());
}
TEST(OwnKernelsOfTheOptimizer, AdamW) {
  check_adamw(gpu(), true);
}
TEST(OwnKernelsOfTheOptimizer, Muon) {
  check_muon_sweeps(gpu(), true);
  for (const DType compute : {DType::float32, DType::bfloat16}) check_newton_schulz(gpu(), compute, true);
}
TEST(OwnKernelsThatAreRepeatedOrPutOff, ChangeNoBit) {
  check_rewritten_backward_passes(gpu(), DType::bfloat16);
}
TEST(OwnKernelsOfFrozenParameters, ChangeNoOtherGradient) {
  check_frozen_parameters(gpu(), DType::bfloat16);
}
TEST(OwnKernelsGivenNotANumber, PassItOn) {
  check_not_a_number_reaches_results(gpu());
}

TEST(ChosenAttention, MatchesTheReference) {
  for (const OpCase& op_case : op_cases()) {
    if (!op_case.name.starts_with("attention")) continue;
    const Problem problem(op_case, DType::bfloat16);
    EXPECT_TRUE(are_close(run_on(gpu(true), problem), run_reference(problem), tolerance_for(DType::bfloat16)))
        << op_case.name;
  }
  const std::string chosen = gpu(true).description();
  std::printf("%s\n", chosen.c_str());
  for (const char* words :
       {"cuDNN attention (its backward pass is not deterministic", "cuDNN ragged attention (its backward",
        "a multiple of 8", "unequal numbers of query heads", "dropout masks", "ALiBi slopes", "every bucket",
        "no strided mask", "aligned to 16 bytes"}) {
    EXPECT_THAT(chosen, testing::HasSubstr(words));
  }
}

TEST(Staging, CarriesMoreThanItsBuffersHold) {
  std::vector<int32_t> sent(13'000'001);
  std::iota(sent.begin(), sent.end(), 0);
  const DeviceMemory memory = gpu().allocate(std::ssize(sent) * 4);
  const Tensor tensor = Tensor::dense(memory.get(), DType::int32, 1, std::ssize(sent));
  gpu().upload(sent.data(), tensor);
  std::vector<int32_t> back(sent.size());
  gpu().download(tensor, back.data());
  EXPECT_TRUE(back == sent);
}

}  // namespace
}  // namespace kerf::test

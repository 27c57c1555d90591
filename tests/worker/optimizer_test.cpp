#include "worker/optim/optimizer.h"

#include <gmock/gmock.h>

#include "model/learning_rate.h"
#include "tests/support/device_checks.h"
#include "worker/kernels/cpu/cpu_device.h"

namespace kerf::test {
namespace {

TEST(LearningRate, WarmsUpAndThenFollowsACosine) {
  proto::OptimizerConfig config;
  config.set_lr(1);
  config.set_min_lr(0.2);
  config.set_warmup_steps(4);
  EXPECT_DOUBLE_EQ(learning_rate(config, 1, 10), 0.25);
  EXPECT_DOUBLE_EQ(learning_rate(config, 4, 10), 1);
  EXPECT_DOUBLE_EQ(learning_rate(config, 6, 10), 0.8);
  EXPECT_DOUBLE_EQ(learning_rate(config, 7, 10), 0.6);
  EXPECT_DOUBLE_EQ(learning_rate(config, 10, 10), 0.2);
  EXPECT_DOUBLE_EQ(learning_rate(config, 2, 2), 0.5) << "the warm-up may outlast the run";
  config.set_warmup_steps(0);
  EXPECT_DOUBLE_EQ(learning_rate(config, 1, 2), 0.6);
}

TEST(LearningRate, FollowsEachOtherScheduleAfterTheSameWarmUp) {
  proto::OptimizerConfig config;
  config.set_lr(8);
  config.set_min_lr(2);
  config.set_warmup_steps(2);
  config.set_decay_steps(3);
  config.set_drop_every(3);
  config.set_drop_factor(0.375);
  const auto rates = [&](proto::RateSchedule schedule) {
    config.set_schedule(schedule);
    std::vector<double> each(8);
    for (int step = 1; step <= 8; ++step) each[step - 1] = learning_rate(config, step, 8);
    return each;
  };
  EXPECT_THAT(rates(proto::RATE_SCHEDULE_CONSTANT), testing::ElementsAre(4, 8, 8, 8, 8, 8, 8, 8));
  EXPECT_THAT(rates(proto::RATE_SCHEDULE_LINEAR), testing::ElementsAre(4, 8, 7, 6, 5, 4, 3, 2));
  EXPECT_THAT(rates(proto::RATE_SCHEDULE_WSD), testing::ElementsAre(4, 8, 8, 8, 8, 6, 4, 2));
  EXPECT_THAT(rates(proto::RATE_SCHEDULE_STEP), testing::ElementsAre(4, 8, 8, 3, 3, 3, 2, 2));
  config.set_decay_steps(100);
  EXPECT_EQ(rates(proto::RATE_SCHEDULE_WSD), rates(proto::RATE_SCHEDULE_LINEAR));
}

TEST(Optimizer, KeepsNothingForAFrozenParameterAndLeavesItAlone) {
  const LogicalTensor frozen{.name = "frozen", .shape = {8, 16}, .update = UpdateRule::frozen};
  const LogicalTensor trained{"trained", {16, 16}};
  const StateLayout layout({Parameter::of(frozen, frozen.whole(), Placement::split_rows),
                            Parameter::of(trained, trained.whole(), Placement::split_rows)});
  const auto device = make_cpu_device(1);
  const ParameterStore store(*device, layout, DType::float32);
  EXPECT_EQ(store.all_gradients().size(), 256);
  EXPECT_EQ(store.all(State::second_moment).size(), 256);
  EXPECT_EQ(layout.bytes(kEveryUnit, DType::float32, true).total(), 16 * 256 + 4 * 128);
  const std::vector<Holding> held = holdings_of(layout.parameters());
  EXPECT_EQ(snapshot_bytes(held), 12 * 256) << "what is frozen is stored once, and by no save";

  for (const Tensor& ones : {store.all(State::weight), store.all_gradients()})
    std::fill_n(ones.row(0), ones.size(), 1.0F);
  const proto::OptimizerConfig config;
  const Optimizer optimizer(config, *device, store, std::span(held).last(1));
  double squares = 0;
  const Tensor total = Tensor::dense(&squares, DType::float64, 1, 1);
  optimizer.add_squares(total);
  EXPECT_EQ(squares, 256);
  optimizer.update({1, 0.5, total});
  EXPECT_THAT(std::span(store.state(State::weight, held[0]).row(0), 128), testing::Each(1));
  EXPECT_THAT(std::span(store.state(State::weight, held[1]).row(0), 256), testing::Each(testing::Lt(0.6)));
}

// A frozen gain lies behind the sharded matrices, where the compact layout differs from the full one.
TEST(ParameterStore, GivesKernelsTheGainThatItLoadsUnderBf16AndSharding) {
  const LogicalTensor gain{.name = "gain", .shape = {16}, .update = UpdateRule::frozen};
  const LogicalTensor matrix{"matrix", {64, 16}};
  const StateLayout layout({Parameter::of(gain, gain.whole(), Placement::same),
                            Parameter::of(matrix, matrix.whole(), Placement::split_rows)},
                           {{Sharding::Cut::none, Sharding::Cut::by_bucket}, 1, 2});
  const auto device = make_cpu_device(1);
  const ParameterStore store(*device, layout, DType::bfloat16);
  EXPECT_EQ(store.all(State::weight).size(), 32 * 16 + 128);
  EXPECT_EQ(store.compute_weights(0).data,
            store.state(State::weight, holdings_of(layout.parameters())[0]).data);
}

TEST(CpuKernels, AddSquaresInFloat64WithOneOrderForAnyThreads) {
  const std::vector<double> alone = check_add_squares(*make_cpu_device(1));
  EXPECT_EQ(check_add_squares(*make_cpu_device(3)), alone);
}

TEST(CpuKernels, AdamWMatchesItsFormulaAndClearsTheGradient) {
  check_adamw(*make_cpu_device(2), cpu_has_bfloat16());
}

TEST(CpuKernels, MuonMatchesItsFormulaWithOneOrderForAnyThreads) {
  check_muon_sweeps(*make_cpu_device(2), true);
  const Tensors alone = check_newton_schulz(*make_cpu_device(1), DType::float32, false);
  EXPECT_EQ(check_newton_schulz(*make_cpu_device(3), DType::float32, false), alone);
  if (cpu_has_bfloat16()) {
    EXPECT_NE(check_newton_schulz(*make_cpu_device(2), DType::bfloat16, false), alone);
  }
}

TEST(CpuDevice, SumsOfSquaresAndChecksumsCanBeCutUpAnyhow) {
  for (const int threads : {1, 3}) {
    check_exact_squares(*make_cpu_device(threads));
    check_checksums(*make_cpu_device(threads));
  }
}

}  // namespace
}  // namespace kerf::test

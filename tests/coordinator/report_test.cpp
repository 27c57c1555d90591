#include <gmock/gmock.h>

#include "coordinator/display/rank_map.h"
#include "coordinator/planner/cluster_file.h"
#include "coordinator/watch/prediction_check.h"
#include "tests/support/configs.h"

namespace kerf::test {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;

// 100 stages of 8 tensor ranks and 20 replicas. Later stages hold less memory.
proto::Job job_with_layers(int (*layers_of)(int stage)) {
  auto job = from_text<proto::Job>("plan {tensor: 8 pipeline: 100 data: 20 chunks: 1}");
  int units = 0;
  for (int stage = 0; stage < 100; ++stage) {
    proto::Stage& cut = *job.mutable_plan()->add_stages();
    cut.set_first_unit(units);
    cut.set_units(layers_of(stage) + (stage % 99 == 0 ? 1 : 0));
    units += cut.units();
    job.mutable_plan()->add_pipeline_ranks()->set_total_bytes(200 - stage);
  }
  *job.mutable_model() =
      model_of(fmt::format("layers: {} width: 1536 heads: 12 kv_heads: 1 vocab: 8192", units - 2));
  return job;
}

TEST(RankMap, FoldsLikeStages) {
  const proto::Cluster cluster = resized(open_cluster("dgx-h100", proto::PRECISION_AUTO), 16000);
  const proto::Job job = job_with_layers([](int stage) { return stage < 50 ? 2 : 3; });
  EXPECT_THAT(map_ranks(job, cluster),
              ElementsAre(ContainsRegex("stage +ranks"),
                          ContainsRegex(" 0 +0-159 +dgx .. dgx.19 +embedding, layers 0-1 +200 B"),
                          ContainsRegex(" 1-49 +160-7999 .* layers 2-99: 2 layers each +199 B"),
                          ContainsRegex(" 50-98 +8000-15839 .* layers 100-246: 3 layers each +150 B"),
                          ContainsRegex(" 99 +15840-15999 .* layers 247-249, head +101 B"),
                          ContainsRegex("r % 8: 1-2 heads, 1 KV head, 512 ffn columns and 1024 vocab")));

  const proto::Job ragged = job_with_layers([](int stage) { return 1 + stage % 2; });
  EXPECT_THAT(map_ranks(ragged, cluster).at(2), ContainsRegex(" 1-98 .* layers 1-147: 1-2 layers each"));
  EXPECT_EQ(map_memory(ragged).size(), 4);
}

TEST(PredictionCheck, SpeaksOnceOfTheMedianAfterTheFirstStep) {
  const auto lines = [](int last_step, const std::vector<double>& seconds) {
    auto job = from_text<proto::Job>(
        "plan {step_seconds: 3 peak_bytes: 90 pipeline_ranks {total_bytes: 90} measured: true}");
    job.set_last_step(last_step);
    PredictionCheck check;
    auto step = from_text<proto::StepReport>("step: 10 peak_bytes: 100");
    Lines said;
    for (const double taken : seconds) {
      step.set_step(step.step() + 1);
      step.set_step_seconds(taken);
      if (const auto line = check.add(job, step)) said.push_back(*line);
    }
    return said;
  };
  EXPECT_THAT(
      lines(18, {50, 1, 2, 9, 2, 8, 7, 7}),
      ElementsAre("check   a step: predicted 3.00 s, measured 2.00 s (+50%); peak memory: predicted 90 "
                  "B, measured 100 B (-10%)"));
  EXPECT_THAT(lines(13, {50, 2, 6}), ElementsAre(ContainsRegex("measured 4.00 s .-25%")));
  EXPECT_THAT(lines(11, {50}), ElementsAre(ContainsRegex("50.0 s while warming up")));
}

}  // namespace
}  // namespace kerf::test

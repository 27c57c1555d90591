#include <gmock/gmock.h>

#include <map>
#include <set>

#include "core/error.h"
#include "core/range.h"
#include "parallel/buffers.h"
#include "parallel/mesh.h"
#include "parallel/simulator.h"
#include "parallel/transfers.h"
#include "tests/support/property.h"

namespace kerf::test {
namespace {

using Kind = Action::Kind;
constexpr auto kGpipe = proto::PIPELINE_SCHEDULE_GPIPE;
constexpr auto kOneAndOne = proto::PIPELINE_SCHEDULE_1F1B;
constexpr auto kInterleaved = proto::PIPELINE_SCHEDULE_INTERLEAVED;
constexpr auto kZeroBubble = proto::PIPELINE_SCHEDULE_ZERO_BUBBLE;

TEST(Schedule, EachKindHasItsOrder) {
  EXPECT_EQ(to_string(make_schedule({kGpipe, 2, 3})), "0: F0 F1 F2 B0 B1 B2\n1: F0 F1 F2 B0 B1 B2\n");
  EXPECT_EQ(to_string(make_schedule({kOneAndOne, 3, 4})),
            "0: F0 F1 F2 B0 F3 B1 B2 B3\n"
            "1: F0 F1 B0 F2 B1 F3 B2 B3\n"
            "2: F0 B0 F1 B1 F2 B2 F3 B3\n");
  EXPECT_EQ(to_string(make_schedule({kInterleaved, 2, 2, 2})),
            "0: F0 F1 F0' F1' B0' B1' B0 B1\n"
            "1: F0 F1 F0' B0' F1' B1' B0 B1\n");
  EXPECT_EQ(to_string(make_schedule({kZeroBubble, 2, 3, 1, 2})),
            "0: F0 F1 B0 W0 F2 B1 W1 B2 W2\n"
            "1: F0 B0 F1 B1 W0 F2 B2 W1 W2\n");
}

TEST(Schedule, TransfersStartEarlyAndFinishLate) {
  const Schedule schedule = add_transfers(make_schedule({kOneAndOne, 2, 2}));
  EXPECT_EQ(to_string(schedule),
            "0: F0 F0> F1 F1> >B0 B0 >B1 B1\n"
            "1: >F0 F0 >F1 B0 B0> F1 B1 B1>\n");
  const auto text = [&](Overlap overlap) {
    return to_string(
        Schedule{2, {with_overlap(schedule.ranks[0], overlap), with_overlap(schedule.ranks[1], overlap)}});
  };
  EXPECT_EQ(text(Overlap::none),
            "0: F0 F0> F0. F1 F1> F1. >B0 B0 >B1 B1\n"
            "1: >F0 F0 >F1 B0 B0> B0. F1 B1 B1> B1.\n");
  EXPECT_EQ(text(Overlap::both),
            "0: F0 F0> >B0 F1 F1> >B1 B0 F0. B1 F1.\n"
            "1: >F0 >F1 F0 B0 B0> F1 B1 B0. B1> B1.\n");
}

ScheduleShape any_shape(int most_stages, int most_micro_batches) {
  ScheduleShape shape{
      static_cast<proto::PipelineSchedule>(pick(proto::PipelineSchedule_MIN, proto::PipelineSchedule_MAX))};
  shape.chunks = shape.kind == kInterleaved ? pick(2, 4) : 1;
  shape.ranks = pick(shape.chunks > 1 ? 2 : 1, most_stages / shape.chunks);
  shape.micro_batches = pick(1, most_micro_batches);
  shape.max_deferred = pick(1, shape.ranks + 1);
  return shape;
}

// The most micro-batches that have had one pass on a rank, and not yet another.
int most_between(const ActionList& actions, Pass opens, Pass closes) {
  int open = 0;
  int most = 0;
  for (const Action& action : actions) {
    open += (action.pass == opens ? 1 : 0) - (action.pass == closes ? 1 : 0);
    most = std::max(most, open);
  }
  return most;
}

TEST(Schedule, UpTo64StagesMakeEachPassOnceInOrderAndFinishUnderUnbufferedSends) {
  EXPECT_TRUE(holds(
      [] {
        const ScheduleShape shape = any_shape(64, 70);
        const Schedule computing = make_schedule(shape);
        const int passes = shape.kind == kZeroBubble ? 3 : 2;
        for (int rank = 0; rank < shape.ranks; ++rank) {
          std::map<std::pair<int, Pass>, int> done;
          for (const Action& action : computing.ranks[rank]) {
            RC_ASSERT(computing.rank_of(action.stage) == rank);
            const int next = done[{action.stage, action.pass}]++;
            RC_ASSERT(action.micro == next);
          }
          RC_ASSERT(std::ssize(computing.ranks[rank]) ==
                    int64_t{passes} * shape.chunks * shape.micro_batches);
          if (shape.kind == kOneAndOne)
            RC_ASSERT(most_between(computing.ranks[rank], Pass::forward, Pass::backward) ==
                      std::min(shape.ranks - rank, shape.micro_batches));
          if (shape.kind != kZeroBubble) continue;
          RC_ASSERT(most_between(computing.ranks[rank], Pass::backward, Pass::weights) <= shape.max_deferred);
          RC_ASSERT(most_between(computing.ranks[rank], Pass::forward, Pass::weights) <= shape.ranks);
        }
        const std::vector<StageTime> times = nominal_times(computing);
        RC_ASSERT(simulate(add_transfers(computing), times).length >= simulate(computing, times).length);
      },
      120));
}

TEST(Schedule, HasTheTextbookBubble) {
  EXPECT_TRUE(holds([] {
    ScheduleShape shape = any_shape(32, 40);
    shape.micro_batches = std::max(shape.micro_batches, shape.ranks);
    shape.max_deferred = shape.ranks;
    const Schedule computing = make_schedule(shape);
    const Timeline timeline = simulate(computing, nominal_times(computing));
    // Zero-bubble is left with the wait for the first micro-batch, which no schedule of whole steps avoids.
    const double idle = (shape.kind == kZeroBubble ? 1 : 3) * (shape.ranks - 1);
    const double length = 3.0 * shape.chunks * shape.micro_batches + idle;
    RC_ASSERT(timeline.length == length);
    RC_ASSERT(std::abs(timeline.bubble - idle / length) < 1e-12);
  }));
}

// Plays a rank's list as the executor would, and fails if bytes are given to a micro-batch while another
// needs them.
void check_buffers(const ActionList& actions, const BufferPlan& plan, int ranks,
                   const std::vector<RegionBytes>& sizes) {
  struct Use {
    Range bytes;
    Range actions;
  };
  std::map<std::tuple<int, int64_t, Region>, Use> uses;
  for (int64_t index = 0; index < std::ssize(actions); ++index) {
    const Action& action = actions[index];
    const RegionBytes& at = plan.offsets.at({action.stage, action.micro});
    const RegionBytes& size = sizes[action.stage / ranks];
    const auto use = [&](Region region) {
      const bool is_one_for_all = region == Region::scratch;
      const Range bytes = Range{0, size[region]}.shifted(at[region]);
      uses.try_emplace({action.stage, is_one_for_all ? -index : action.micro, region}, Use{bytes, {index, 0}})
          .first->second.actions.end = index + 1;
    };
    const bool computes = action.kind == Kind::compute;
    const bool forward = action.pass == Pass::forward;
    if (computes || (action.kind == Kind::receive ? !forward : forward)) use(Region::saved);
    if (computes || (action.kind == Kind::receive ? forward : !forward)) use(Region::boundary);
    if (computes && !forward) use(Region::deferred);
    if (computes) use(Region::scratch);
  }
  for (const auto& [name, one] : uses) {
    RC_ASSERT(one.bytes.empty() || one.bytes.end <= plan.peak_bytes);
    for (const auto& [other_name, other] : uses) {
      if (name != other_name && !intersect(one.actions, other.actions).empty())
        RC_ASSERT(intersect(one.bytes, other.bytes).empty());
    }
  }
}

TEST(Schedule, BuffersInUseNeverOverlapAndEverySendIsFinished) {
  EXPECT_TRUE(holds([] {
    ScheduleShape shape = any_shape(8, 10);
    shape.trains = pick(0, 3) > 0;
    const ActionList actions =
        with_overlap(add_transfers(make_schedule(shape)).ranks[pick(0, shape.ranks - 1)],
                     static_cast<Overlap>(pick(0, 2)));
    std::vector<RegionBytes> sizes(shape.chunks);
    for (RegionBytes& size : sizes) size = {{pick(0, 4), pick(1, 9), pick(0, 3), pick(0, 5)}};
    check_buffers(actions, plan_buffers(actions, shape.ranks, sizes), shape.ranks, sizes);
    std::set<Action> open;
    for (const Action& action : actions) {
      if (action.kind == Kind::send) open.insert(action);
      if (action.kind == Kind::finish) RC_ASSERT(open.erase(action.as(Kind::send)) == 1U);
    }
    RC_ASSERT(open.empty());
  }));
}

TEST(Schedule, PeakMemoryIsThatOfTheMicroBatchesInFlight) {
  const auto peak = [](const ScheduleShape& shape, int rank) {
    const std::vector sizes(shape.chunks, RegionBytes{{0, 100, 0, 1}});
    return plan_buffers(with_overlap(add_transfers(make_schedule(shape)).ranks[rank], Overlap::sends),
                        shape.ranks, sizes)
               .peak_bytes /
           100;
  };
  EXPECT_EQ(peak({kGpipe, 4, 16}, 3), 16);
  EXPECT_EQ(peak({kOneAndOne, 4, 16}, 0), 4);
  EXPECT_EQ(peak({kOneAndOne, 4, 16}, 3), 1);
  EXPECT_EQ(peak({kZeroBubble, 4, 16, 1, 4}, 3), 4);
  EXPECT_EQ(peak({kZeroBubble, 4, 16, 1, 2}, 3), 2);
  EXPECT_EQ(peak({kInterleaved, 4, 16, 4}, 0), 3 * 4 + 2 * 3 + 1);
}

TEST(Schedule, CountsWhatIsInFlightBeforeAnythingIsFreed) {
  EXPECT_TRUE(holds([] {
    const ScheduleShape shape = any_shape(8, 20);
    const int rank = pick(0, shape.ranks - 1);
    InFlight seen{std::vector<int>(shape.chunks)};
    const bool defers = shape.kind == kZeroBubble;
    const Schedule schedule = make_schedule(shape);
    for (const Action& action : schedule.ranks[rank]) {
      if (action.pass == (defers ? Pass::weights : Pass::backward)) break;
      ++(action.pass == Pass::forward ? seen.by_chunk[action.stage / shape.ranks] : seen.owing_weights);
    }
    RC_ASSERT(count_in_flight(shape, rank).by_chunk == seen.by_chunk);
    RC_ASSERT(count_in_flight(shape, rank).owing_weights == seen.owing_weights);
  }));
}

TEST(Simulator, QueuesTransfersOnTheirLinkAndShortensTheLastMicroBatch) {
  const auto length = [](proto::PipelineSchedule kind, double transfer, double last_share = 1) {
    return simulate(make_schedule({kind, 2, 4}), std::vector(2, StageTime{1, 2, 0, transfer}), last_share)
        .length;
  };
  EXPECT_EQ(length(kGpipe, 0), 15);
  EXPECT_EQ(length(kGpipe, 0.5), 16);                 // once each way
  EXPECT_EQ(length(kGpipe, 10), 2 * 4 * 10 + 2 * 3);  // the link is the bottleneck
  EXPECT_EQ(length(kOneAndOne, 0.5), 17);             // every second micro-batch waits for a round trip
  EXPECT_EQ(simulate(make_schedule({kGpipe, 1, 4}), std::vector(1, StageTime{}), 0.5).length, 10.5);
}

TEST(Simulator, FindsTheDeadlockOfTwoRanksThatBothSendFirst) {
  Schedule schedule = add_transfers(make_schedule({kOneAndOne, 2, 2}));
  // Stage 1 now sends its first gradient before it takes the second input, which stage 0 is stuck sending.
  std::rotate(schedule.ranks[1].begin() + 2, schedule.ranks[1].begin() + 3, schedule.ranks[1].begin() + 5);
  EXPECT_THAT([&] { simulate(schedule, std::vector<StageTime>(2)); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("stage 0 never gets past F1>")));
}

TEST(Mesh, KeepsTensorRanksAdjacent) {
  const Mesh mesh{.tensor = 2, .pipeline = 3, .data = 2};
  for (const int rank : mesh.all_ranks()) EXPECT_EQ(mesh.rank_of(mesh.coordinate_of(rank)), rank);
  EXPECT_EQ(mesh.group(Axis::tensor, mesh.coordinate_of(7)), (std::vector{6, 7}));
  EXPECT_EQ(mesh.group(Axis::data, mesh.coordinate_of(7)), (std::vector{5, 7}));
  EXPECT_EQ(mesh.group(Axis::pipeline, mesh.coordinate_of(7)), (std::vector{3, 7, 11}));
}

}  // namespace
}  // namespace kerf::test

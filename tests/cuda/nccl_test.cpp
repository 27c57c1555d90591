// Keeping to what NCCL asks of its callers. Its double ends any run that does not.

#include "parallel/nccl_terms.h"
#include "tests/cuda/on_doubles.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

const Words kTwoSteps{"train.steps=2", "data.validation=~", "parallel.micro_batch=1"};

TEST_F(OnDoubles, CommunicatorsAreWarmedUpClosedInOrderAndAllInThePlan) {
  const std::vector<std::pair<Mesh, Words>> layouts{
      {{1, 1, 2}, {}},
      {{4, 1, 1}, {"parallel.sequence=true", "model.heads=12", "model.kv_heads=3"}},
      {{2, 2, 2}, {"model.tie_embeddings=true", "model.kv_heads=1", "model.position=t5"}},
      {{1, 3, 1}, {"model.tie_embeddings=true", "model.position=t5", "model.layers=6", "parallel.chunks=2"}}};
  set_up({"KERF_DOUBLE_GPUS=8", "KERF_DOUBLE_COUNTS=1"});
  for (const auto& [mesh, keys] : layouts) {
    const std::string name = fmt::format("{} ranks", mesh.size());
    SCOPED_TRACE(name);
    const std::string log = bench.train(name, mesh, float32 + kTwoSteps + keys);
    EXPECT_EQ(total_in(log, "late connections"), 0);
    EXPECT_EQ(total_in(log, "communicators aborted"), 0);
    EXPECT_GE(total_in(log, "communicators closed"), 2 * mesh.size());
    const auto plan = nlohmann::json::parse(read_file(bench.scratch() / (name + "/plan.json")));
    // All else in it is far less than one of NCCL's buffers.
    EXPECT_EQ(plan.at("peak_bytes").get<int64_t>() >> 26,
              std::ranges::max(counts_in(log, "communicator bytes")) >> 26);
  }
}

TEST(NcclSms, AreFewerForAGroupWithFewRanksOnSomeHost) {
  const RankPlace place{0, {0, 0, 0, 0, 0, 1, 1, 1, 1, 1}};
  const auto sms_of = [&](const std::vector<int>& group) {
    return nccl_sms(Traffic::collectives, place.fewest_on_a_host(group));
  };
  EXPECT_EQ(sms_of({0, 1}), 16);
  EXPECT_EQ(sms_of({0, 5}), 4);
  EXPECT_EQ(nccl_sms(Traffic::transfers, place.fewest_on_a_host({0, 5})), 2);
  EXPECT_EQ(sms_of({0, 1, 2, 5, 6}), 8);
  EXPECT_EQ(sms_of(Mesh{.data = 10}.all_ranks()), 16);
}

TEST_F(OnDoubles, AnOldNcclIsRefusedWhereItWouldBeUsed) {
  set_up({"KERF_DOUBLE_GPUS=2", "KERF_DOUBLE_NCCL_VERSION=22501"});
  expect_one_error(try_training(2, float32), 2, "its NCCL is 2.25, and only from 2.26 on");
  EXPECT_THAT(bench.train("alone", {}, float32 + kTwoSteps), HasSubstr("cuda in"));
  EXPECT_THAT(bench.train("staged", {2, 1, 1}, float32 + kTwoSteps + Words{"parallel.transport=mpi"}),
              HasSubstr("over MPI"));
}

TEST_F(OnDoubles, NcclsOwnLimitsMustBeTheSameOnAllRanksAndAreNamedIfTheyFillTheCard) {
  const Words arguments = bench.arguments("run", float32 + layout_keys({2, 1, 1}));
  const Words on_rank_zero{
      "sh", "-c", R"([ "${PMI_RANK:-$OMPI_COMM_WORLD_RANK}" != 0 ] || export NCCL_MAX_CTAS=8; exec env "$@")",
      "sh"};
  expect_one_error(
      Process(launcher(2) + on_rank_zero + bench.environment + Words{KERF_BINARY} + arguments).wait(), 2,
      "the ranks differ in NCCL_MAX_CTAS");
  set_up({"KERF_DOUBLE_GPUS=2", "NCCL_MIN_NCHANNELS=64"});
  expect_one_error(run_kerf(2, arguments, bench.environment), 2,
                   "as NCCL_MAX_CTAS or NCCL_MIN_NCHANNELS asks");
}

TEST_F(OnDoubles, TheTestSwitchRunsNcclBetweenRanksOnOneCard) {
  set_up({"KERF_TEST_NCCL_ON_ONE_GPU=1"});
  bench.train("cpu", {}, kTwoSteps);
  EXPECT_THAT(bench.train("shared", {2, 2, 1}, float32 + kTwoSteps), HasSubstr("over NCCL"));
  EXPECT_TRUE(bench.agree("shared", "cpu"));
}

}  // namespace
}  // namespace kerf::test

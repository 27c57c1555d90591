// Launches transport_ranks.cpp on this machine, and both it and kerf across the hosts of deploy/hosts.sh.

#include <csignal>
#include <regex>
#include <set>
#include <sstream>
#include <thread>

#include "core/stopwatch.h"
#include "tests/support/runs.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

void expect_transport_tests_pass(const Words& launch, const std::string& mode) {
  const Outcome outcome = Process(launch + Words{KERF_TRANSPORT_RANKS, mode, "--gtest_color=no"}).wait();
  EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr(mode == "staged" ? "[  PASSED  ] 8 tests" : "[  PASSED  ] 14 tests"));
}

class MpiRanks : public testing::TestWithParam<int> {};

TEST_P(MpiRanks, PassTheTransportsTests) {
  expect_transport_tests_pass(launcher(GetParam()), "mpi");
}

TEST_P(MpiRanks, PassThemWhereMpiHasNoSharedWindows) {
  if (!has_open_mpi()) GTEST_SKIP() << "only Open MPI can be told to have none";
  expect_transport_tests_pass(Words{"env", "OMPI_MCA_osc=^sm"} + launcher(GetParam()), "no-window");
}

INSTANTIATE_TEST_SUITE_P(Of, MpiRanks, testing::Values(2, 3, 5));

TEST(StagedTransport, PassesTheTransportsTests) {
  expect_transport_tests_pass(launcher(3), "staged");
}

class Hosts : public testing::Test {
 protected:
  // Each rank says who and where it is, and leaves a process that mpirun knows nothing of.
  const std::string stray =
      "setsid bash -c 'for fd in /proc/$$/fd/*; do eval \"exec ${fd##*/}>&-\"; done; exec sleep 600' & "
      "echo $(hostname) $$ $!; ";

  void SetUp() override {
    const Outcome outcome = Process(across(1, 1, {"--rate", "1gbit"}) + Words{"true"}).wait();
    if (outcome.status == kCannotMakeHosts) GTEST_SKIP() << outcome.err;
  }

  // `said` is what two hosts' `stray` printed. Returns their names.
  static std::set<std::string> expect_nothing_left(const std::string& said) {
    std::set<std::string> hosts;
    std::istringstream words(said);
    for (std::string host, rank, child; words >> host >> rank >> child;) {
      hosts.insert(host);
      EXPECT_TRUE(has_ended(rank) && has_ended(child)) << said;
      const std::string mark = host.substr(5, 8);  // of kerf-MARK-0
      for (const char* folder : {"/run/netns", "/tmp", "/dev/shm"}) {
        for (const auto& entry : fs::directory_iterator(folder))
          EXPECT_THAT(entry.path().string(), testing::Not(HasSubstr(mark)));
      }
    }
    EXPECT_EQ(hosts.size(), 2) << said;
    return hosts;
  }
};

TEST_F(Hosts, PassTheTransportsTestsWithRanksSpreadUnevenly) {
  expect_transport_tests_pass(across(2, 3) + Words{"-np", "5"}, "mpi");
}

TEST_F(Hosts, PassThemWithLittleSharedMemory) {
  if (!has_open_mpi()) GTEST_SKIP() << "MPICH itself needs more";
  expect_transport_tests_pass(Words{"env", "OMPI_MCA_btl=self,tcp"} + across(1, 2, {"--shm", "1m"}),
                              "no-window");
}

TEST_F(Hosts, TrainAsOneRankDoesWithEachTensorGroupOnAHost) {
  const Workbench bench;
  bench.train("alone");
  for (const auto& [name, mesh] : {std::pair{"staged", Mesh{2, 2, 1}}, {"replicated", Mesh{2, 1, 2}}}) {
    const Outcome outcome =
        Process(across(2, 2) + Words{KERF_BINARY} + bench.arguments(name, layout_keys(mesh))).wait();
    ASSERT_EQ(outcome.status, 0) << outcome.out << outcome.err;
    EXPECT_TRUE(bench.agree(name, "alone"));
    if (mesh.pipeline == 1) continue;
    for (int rank = 0; rank < 4; ++rank) {
      const std::regex row(fmt::format(R"(\b{} +kerf-\w+-{} )", rank, mesh.coordinate_of(rank).stage));
      EXPECT_TRUE(std::regex_search(outcome.out, row)) << rank << outcome.out;
    }
  }
}

TEST_F(Hosts, SendNoFasterThanTheBandwidth) {
  const Outcome outcome =
      Process(across(2, 1, {"--rate", "40mbit"}) +
              Words{KERF_TRANSPORT_RANKS, "--gtest_filter=*AnExchangeAdvances*", "--gtest_color=no"})
          .wait();
  std::smatch took;
  ASSERT_TRUE(std::regex_search(outcome.out, took, std::regex(R"(OK \] \S+ \((\d+) ms)")))
      << outcome.out << outcome.err;
  // Each rank must receive 4 MB, of which the link lets 256 KiB through at once.
  EXPECT_GT(std::stod(took[1]) / 1000, (4e6 - 262'144) * 8 / 40e6);
}

TEST_F(Hosts, BookAPipelinesSlowLinkAsCommunication) {
  const Workbench bench;
  const Words keys{"model.width=512", "data.seq_len=160", "train.steps=1", "parallel.micro_batch=7",
                   "data.validation=~"};
  const Outcome outcome = Process(across(2, 1, {"--rate", "20mbit"}) + Words{KERF_BINARY} +
                                  bench.arguments("run", layout_keys({1, 2, 1}) + keys))
                              .wait();
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  // Each rank has nothing to do while its one message crosses the link.
  const double crossing = (7 * 160 * 512 * 4 - 262'144) * 8 / 20e6;
  EXPECT_GT(bench.metrics("run").at(0).at("seconds").at("communication").get<double>(), crossing / 2);
}

TEST_F(Hosts, AreProbedForEachRanksShareOfTheLinkPastItsBurst) {
  const Workbench bench;
  for (const int ranks : {2, 3}) {
    const std::string name = std::to_string(ranks);
    const Outcome outcome = Process(across(2, 2, {"--rate", "20mbit"}) + Words{"-np", name, KERF_BINARY} +
                                    bench.arguments(name, {"train.steps=1", "data.validation=~"}))
                                .wait();
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    const auto cluster = nlohmann::json::parse(read_file(bench.scratch() / (name + "/cluster.json")));
    EXPECT_EQ(cluster.contains("inside_hosts"), ranks == 3);
    // A busy machine can only make it slower.
    const double share = 20e6 / 8 / (ranks - 1);
    for (const char* bandwidth : {"bytes_per_second", "collective_bytes_per_second"}) {
      EXPECT_THAT(cluster.at("between_hosts").at(bandwidth).get<double>(),
                  testing::AllOf(testing::Gt(share / 10), testing::Lt(share * 1.5)))
          << bandwidth << " on " << ranks;
    }
  }
}

TEST_F(Hosts, ReachOnlyEachOther) {
  const Outcome outcome = Process(across(1, 1) + Words{"ip", "-4", "-oneline", "route"}).wait();
  EXPECT_THAT(outcome.out, testing::MatchesRegex("10\\.77\\.0\\.0/24 dev wire [^\n]*\n"));
}

TEST_F(Hosts, LeaveNothingHoweverTheJobEndsAndSpareAnotherCopy) {
  for (const int signal : {SIGINT, SIGTERM}) {
    Process waiting(Words{"env", "--default-signal=INT"} + across(2, 1) +
                    Words{"sh", "-c", stray + "exec sleep 600"});
    for (const Stopwatch waited; std::ranges::count(waiting.out(), '\n') < 2 && waited.seconds() < 60;)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));

    // The first to fail would end the other before it has spoken.
    const int status = signal == SIGINT ? 0 : 3;
    const Scratch spoken;
    const std::string finish =
        fmt::format("cd {}; touch $$; until [ $(ls | wc -l) = 2 ]; do sleep 0.01; done; exit {}",
                    spoken.path().string(), status);
    const Outcome ended = Process(across(2, 1) + Words{"sh", "-c", stray + finish}).wait();
    EXPECT_EQ(ended.status, status) << ended.err;
    const std::set<std::string> names = expect_nothing_left(ended.out);

    std::string host;
    std::string rank;
    std::istringstream(waiting.out()) >> host >> rank;
    EXPECT_TRUE(!names.contains(host) && fs::exists("/run/netns/" + host) && !has_ended(rank)) << host;
    ::kill(waiting.id(), signal);
    const Outcome interrupted = waiting.wait();
    EXPECT_EQ(interrupted.status, 128 + signal);
    expect_nothing_left(interrupted.out);
  }
}

TEST_F(Hosts, SayWhyTheyCannotBeMadeWithoutThePrivilege) {
  const Outcome outcome =
      Process(Words{"setpriv", "--bounding-set=-sys_admin,-net_admin", "--inh-caps=-all"} + across(2, 1) +
              Words{"true"})
          .wait();
  EXPECT_EQ(outcome.status, kCannotMakeHosts);
  EXPECT_THAT(outcome.err, HasSubstr("It needs root"));
}

TEST(HostsScript, RefusesBadArguments) {
  for (const auto& [arguments, reason] :
       {std::pair{Words{"--rate", "fast", "--", "true"}, "--rate cannot be 'fast'"},
        {Words{"--hosts", "0", "--", "true"}, "--hosts cannot be '0'"},
        {Words{"--slots", "2"}, "no program follows"}}) {
    const Outcome outcome = Process(harness() + arguments).wait();
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr(reason));
  }
}

}  // namespace
}  // namespace kerf::test

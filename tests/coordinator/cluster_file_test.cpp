#include "coordinator/planner/cluster_file.h"

#include "proto/fields.h"
#include "tests/support/configs.h"
#include "tests/support/files.h"

namespace kerf::test {
namespace {

std::string hosts_of(const proto::Cluster& cluster) {
  std::string hosts;
  for (const proto::RankResources& rank : cluster.ranks()) hosts += rank.host() + " ";
  return hosts;
}

TEST(ClusterFile, ComesBackAsItWasWrittenEvenAfterAByteOrderMark) {
  const Scratch scratch;
  proto::Cluster cluster = resized(open_cluster("dgx-a100", proto::PRECISION_AUTO), 12);
  cluster.set_measured(true);
  write_cluster(scratch / "cluster.json", cluster);
  const std::string marked = scratch.write("marked", "\xef\xbb\xbf" + read_file(scratch / "cluster.json"));
  for (const auto& [name, file] :
       {std::pair{scratch.path().string(), scratch / "cluster.json"}, {marked, marked}}) {
    cluster.set_name(file);
    EXPECT_EQ(proto::one_line(open_cluster(name, proto::PRECISION_AUTO)), proto::one_line(cluster));
  }
}

TEST(ClusterFile, IsRefusedWithTheReason) {
  const Scratch scratch;
  const auto opening = [](const std::string& name) {
    return [=] { open_cluster(name, proto::PRECISION_AUTO); };
  };
  EXPECT_THAT(opening("dgx-v100"), RefusedWith("dgx-a100, dgx-h100"));
  EXPECT_THAT(opening(scratch.path()), RefusedWith("has no cluster.json"));
  const std::string start = R"({"ranks": [{"host": "a", "host_memory_bytes": 9)";
  for (const auto& [text, words] : std::vector<std::pair<std::string, std::string>>{
           {" \n", "it is empty"},
           {start, "not a cluster in JSON"},
           {start + R"(, "hots": 1}]})", "hots"},
           {R"({"ranks": )" + std::string(100'000, '['), "nests more than 64 levels"},
           {"{}", "no ranks"},
           {R"({"ranks": [{}]})", "ranks[0] has no host"},
           {R"({"ranks": [{"host": "a"}]})", "no host_memory_bytes"},
           {start + R"(, "cpus": [-1]}]})", "negative"},
           {start + R"(, "rates": {"product": {"flops_per_second": 0}}}]})",
            "ranks[0].rates.product.flops_per_second is 0"},
           {start + R"(}], "between_hosts": {"bytes_per_second": -5}})", "bytes_per_second is -5"},
           {start + R"(}], "inside_hosts": {"latency_seconds": "NaN"}})", "latency_seconds is nan"},
           {start + R"(}], "device": "DEVICE_CUDA"})", "no gpu.memory_bytes"},
           {start + R"(, "gpu": {"memory_bytes": 1, "free_bytes": 2}}]})", "more free_bytes"}}) {
    EXPECT_THAT(opening(scratch.write("bad.json", text)), RefusedWith(words)) << words;
  }
  fs::resize_file(scratch / "bad.json", 256 << 20);
  EXPECT_THAT(opening(scratch / "bad.json"), RefusedWith("too large for a cluster file"));
}

TEST(ClusterFile, GrowsAndShrinksHostByHost) {
  const auto dealt = from_text<proto::Cluster>(
      "ranks {host: 'a'} ranks {host: 'a+1'} ranks {host: 'a'} ranks {host: 'a+1'}");
  EXPECT_EQ(hosts_of(resized(dealt, 4)), "a a+1 a a+1 ");
  EXPECT_EQ(hosts_of(resized(dealt, 3)), "a a a+1 ");
  EXPECT_FALSE(resized(dealt, 3).has_original_ranks());
  EXPECT_EQ(hosts_of(resized(dealt, 7)), "a a a+1 a+1 a+1+1 a+1+1 a+1+1+1 ");
  EXPECT_EQ(resized(dealt, 7).original_ranks(), 4);
}

TEST(ClusterFile, WrittenByHandGetsTheUsualDeviceTypeAndCards) {
  const Scratch scratch;
  const std::string rank = R"({"host": "a", "gpu": {"memory_bytes": 9}})";
  const proto::Cluster cluster = open_cluster(
      scratch.write("own", fmt::format(R"({{"ranks": [{0}, {0}]}})", rank)), proto::PRECISION_AUTO);
  EXPECT_EQ(cluster.device(), proto::DEVICE_CUDA);
  EXPECT_EQ(cluster.dtype(), proto::PRECISION_BFLOAT16);
  EXPECT_NE(cluster.ranks(0).gpu().id(), cluster.ranks(1).gpu().id());
  EXPECT_EQ(cluster.ranks(1).gpu().free_bytes(), 9);
}

}  // namespace
}  // namespace kerf::test

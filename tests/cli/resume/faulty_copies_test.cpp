#include <csignal>
#include <fstream>

#include "checkpoint/run_folder.h"
#include "parallel/mpi/world.h"
#include "tests/support/runs.h"

namespace kerf::test {
namespace {

// Flips the lowest bit of the first of these values, wherever the process has them. Returns how often that
// was.
int flip_a_bit_in(pid_t process, std::span<const float> values) {
  const std::string wanted(reinterpret_cast<const char*>(values.data()), values.size_bytes());
  std::ifstream maps(fmt::format("/proc/{}/maps", process));
  std::fstream memory(fmt::format("/proc/{}/mem", process), std::ios::in | std::ios::out | std::ios::binary);
  int flips = 0;
  for (std::string line; std::getline(maps, line);) {
    const int64_t begin = static_cast<int64_t>(std::stoull(line, nullptr, 16));
    const int64_t size =
        static_cast<int64_t>(std::stoull(line.substr(line.find('-') + 1), nullptr, 16)) - begin;
    if (line.find(" rw-p ") == std::string::npos || size > (32 << 20)) continue;
    std::string bytes(size, '\0');
    memory.clear();
    memory.seekg(begin).read(bytes.data(), size);
    for (size_t at = bytes.find(wanted); at != std::string::npos; at = bytes.find(wanted, at + 1), ++flips)
      memory.seekp(begin + static_cast<int64_t>(at)).put(static_cast<char>(wanted.front() ^ 1)).flush();
  }
  return flips;
}

struct Fault {
  std::string name;
  Mesh mesh;
  Words keys;
  std::string tensor;
  std::string named;  // with {0} for the host

  friend std::ostream& operator<<(std::ostream& out, const Fault& fault) { return out << fault.name; }
};

class FlippedBit : public testing::TestWithParam<Fault> {};

// With no learning rate the weights stay as they were saved, and so can be found in rank 1's memory.
TEST_P(FlippedBit, IsNamedAndNeverSaved) {
  const Fault& fault = GetParam();
  const Workbench bench;
  const Words keys = layout_keys(fault.mesh) + fault.keys +
                     Words{"optimizer.lr=0", "train.steps=1000000", "train.eval_every=0",
                           "checkpoint.every=0", "checkpoint.keep=1"};
  bench.train("run", fault.mesh, keys + Words{"run.stop_after=1"});
  const std::vector<double> saved = bench.state("run", State::weight).at(fault.tensor);

  const std::string note = R"(echo $$ >"$0/rank${OMPI_COMM_WORLD_RANK:-$PMI_RANK}"; exec "$@")";
  Process job(launcher(fault.mesh.size()) + Words{"sh", "-c", note, bench.scratch().path(), KERF_BINARY} +
              bench.arguments("run", keys));
  await_output(job, "grad norm");
  const pid_t rank = std::stoi(read_file(bench.scratch() / "rank1"));
  // While it runs, an update could write the old bit back.
  for (int tries = 0;
       tries < 100 && flip_a_bit_in(rank, std::vector<float>(saved.begin(), saved.begin() + 8)) > 0;)
    ++tries;
  ::kill(rank, SIGUSR1);

  expect_one_error(job.wait(), 1, fmt::format(fmt::runtime(fault.named), host_name()));
  const RunFolder run(bench.scratch() / "run");
  EXPECT_EQ(run.committed_checkpoints(), std::vector{run.checkpoint(1)});
  bench.train("run", fault.mesh, keys + Words{"run.stop_after=2"});
  EXPECT_EQ(bench.state("run", State::weight).at(fault.tensor), saved);
}

INSTANTIATE_TEST_SUITE_P(
    InOneCopy, FlippedBit,
    testing::Values(Fault{"OfThreeReplicas",
                          {.data = 3},
                          {},
                          "layers.1.up.weight",
                          "of layers.1.up.weight have other bits on rank 1 on {0} than on most ranks"},
                    Fault{
                        "OfTwoExactReplicas",
                        {.data = 2},
                        {"train.exact=true"},
                        "head.weight",
                        "of head.weight have other bits on rank 0 on {0} and rank 1 on {0}, and no majority"},
                    Fault{"OfATiedEmbedding",
                          {.pipeline = 2},
                          {"model.tie_embeddings=true"},
                          "embedding.weight",
                          "of embedding.weight have other bits on rank 0 on {0} and rank 1"},
                    // That rank's gradients of its gains soon differ too.
                    Fault{"OfThreeTensorRanks",
                          {.tensor = 3},
                          {"model.position=learned"},
                          "positions.weight",
                          "have other bits on rank 1 on {0} than"}),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace kerf::test

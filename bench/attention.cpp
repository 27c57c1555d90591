// Times the CPU's attention kernels, both passes together, with several spans beside full attention. It
// prints a Markdown table.
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "core/random.h"
#include "core/stopwatch.h"
#include "model/stage.h"
#include "parallel/mpi/mpi_transport.h"
#include "worker/input/batch.h"
#include "worker/kernels/cpu/cpu_device.h"
#include "worker/runtime/loaded_program.h"

namespace kerf {
namespace {

constexpr int64_t kSeqLen = 8192;
constexpr int64_t kHeads = 4;
constexpr int64_t kHeadDim = 64;

Program attention_alone(int64_t window, int64_t stride) {
  Graph graph(kSeqLen, {}, true);
  std::vector<ValueId> x;
  for (const char* name : {"q", "k", "v"})
    x.push_back(graph.activation(name, kHeads * kHeadDim, Placement::same));
  const AttentionShape shape{.seq_len = kSeqLen,
                             .head_dim = kHeadDim,
                             .value_dim = kHeadDim,
                             .heads = {0, kHeads},
                             .scale = 0.125,
                             .window = window,
                             .stride = stride};
  const ValueId y = attention(
      graph, {x[0], x[1], x[2], graph.batch_input("visible_keys", BatchColumns::kVisibleKeys), shape});
  return compile(std::move(graph), x, {y});
}

// The second of two runs, so that the memory has been touched.
double seconds_for(Device& device, const Program& program) {
  const auto transport = make_mpi_transport();
  const ParameterStore store(device, StateLayout(std::vector<Parameter>()), DType::float32);
  LoadedProgram loaded(program, {device, *transport, Groups(*transport), store, {}});
  Batch batch(device, kSeqLen);
  const int64_t bytes = program.memory.all_bytes();
  const DeviceMemory arena = device.allocate(bytes);
  const Tensor floats = Tensor::dense(arena.get(), DType::float32, bytes / 4, 1);
  const Random random(0, "attention");
  for (int64_t i = 0; i < floats.rows; ++i) *floats.row(i) = random.normal(i);
  const MicroBatch micro =
      MicroBatch::alone(batch.load(std::vector<int32_t>(kSeqLen), 0), program.memory, arena.get());
  loaded.run(program.all(), micro);
  const Stopwatch stopwatch;
  loaded.run(program.all(), micro);
  return stopwatch.seconds();
}

void compare(Device& device, int pairs, const char* name, const Program& sparse) {
  const Program full = attention_alone(0, 0);
  std::vector<double> full_seconds(pairs), seconds(pairs), ratios(pairs);
  for (int pair = 0; pair < pairs; ++pair) {
    if (pair % 2 == 0) full_seconds[pair] = seconds_for(device, full);
    seconds[pair] = seconds_for(device, sparse);
    if (pair % 2 == 1) full_seconds[pair] = seconds_for(device, full);
    ratios[pair] = seconds[pair] / full_seconds[pair];
  }
  for (auto* values : {&full_seconds, &seconds, &ratios}) std::ranges::sort(*values);
  const auto flops = [](const Program& program) { return program.cost(program.all()).flops; };
  fmt::print("| {} | {:.0f} | {:.0f} | {:.3f} ({:.3f} to {:.3f}) | {:.3f} |\n", name,
             1e3 * seconds[pairs / 2], 1e3 * full_seconds[pairs / 2], ratios[pairs / 2], ratios.front(),
             ratios.back(), flops(sparse) / flops(full));
}

}  // namespace
}  // namespace kerf

int main(int argc, char** argv) try {
  if (argc != 3) throw kerf::InputError("usage: kerf_bench_attention THREADS PAIRS");
  const auto device = kerf::make_cpu_device(std::max(1, std::stoi(argv[1])));
  const int pairs = std::max(1, std::stoi(argv[2]));
  fmt::print(
      "| Span | ms | Full attention, ms | Ratio (range) | Share of the pairs |\n| --- | --- | --- | --- | "
      "--- |\n");
  kerf::compare(*device, pairs, "window 512", kerf::attention_alone(512, 0));
  kerf::compare(*device, pairs, "window 128, stride 32", kerf::attention_alone(128, 32));
  return 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return kerf::exit_status(failure);
}

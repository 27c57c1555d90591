// Measures a device's ceilings, or where the time of a one-rank run's step goes. It prints one JSON object.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "coordinator/config/reader.h"
#include "core/median.h"
#include "core/random.h"
#include "model/sizing.h"
#include "model/stage.h"
#include "worker/backend/backend.h"
#include "worker/backend/floats.h"
#include "worker/kernels/cpu/cpu_device.h"
#include "worker/probe/reference_model.h"

namespace kerf {
namespace {

// On a GPU, `threads` is 0.
std::unique_ptr<Device> open_device(int threads, const proto::Config& config) {
  if (threads == 0) return open_gpu(config, 0);
  return make_cpu_device(threads);
}

// An op on [size, size] matrices of random numbers: its cost over the best of its times.
Cost best_throughput(Device& device, const Kernel& op, int64_t size, DType dtype, const Cost& cost) {
  std::vector<float> values(size * size);
  Random(0, "ceiling").fill_normal(0, values);
  Frame frame(3);
  std::vector<DeviceMemory> memory;
  for (ValueId id = 0; id < 3; ++id) {
    memory.push_back(device.allocate(size * size * size_of(dtype)));
    frame.bind(id, Tensor::dense(memory.back().get(), dtype, size, size));
    upload_floats(device, values, frame[id]);
  }
  const std::unique_ptr<DeviceClock> clock = device.make_clock();
  clock->mark();
  for (int attempt = 0; attempt < 20; ++attempt) {
    device.run(op, frame);
    clock->mark();
  }
  download_floats(device, frame[2].row_slice({0, 1}), std::span(values).first(size));
  const double seconds = std::ranges::min(clock->take_intervals());
  return {cost.flops / seconds, cost.bytes / seconds};
}

// The best of many short tries, so that a noisy machine cannot flatter a share of them. A GPU's FLOP/s are
// those of a large bf16 matmul; bytes a second are those of adding two matrices that no cache holds.
void print_ceilings(int threads) {
  constexpr int64_t kSize = 8192;
  const std::unique_ptr<Device> device = open_device(threads, {});
  double flops = 0;
  if (threads == 0)
    flops = best_throughput(*device, Linear{0, 1, 2}, kSize, DType::bfloat16, {2.0 * kSize * kSize * kSize})
                .flops;
  for (int attempt = 0; threads > 0 && attempt < 20; ++attempt)
    flops = std::max(flops, measure_peak_flops(threads, 0.025));
  const Cost add = best_throughput(*device, Add{{.x = 0, .branch = 1}, 2}, kSize, DType::float32,
                                   {.bytes = 12.0 * kSize * kSize});
  fmt::print("{{\"flops_per_second\": {}, \"bytes_per_second\": {}}}\n", flops, add.bytes);
}

using SecondsByOp = std::map<std::string_view, double>;

SecondsByOp time_step(ReferenceModel& model, DeviceClock& clock, int64_t micro_batches) {
  const auto& nodes = model.program().graph.nodes();
  clock.mark();
  for (int64_t micro = 0; micro < micro_batches; ++micro) model.run_passes(clock);
  model.update();
  clock.mark();
  model.wait_for_device();
  const std::vector<double> intervals = clock.take_intervals();
  SecondsByOp seconds{{"update", intervals.back()}};
  for (size_t i = 0; i + 1 < intervals.size(); ++i)
    seconds[visit_op(nodes[i % nodes.size()], [](const auto& op) { return op.kName; })] += intervals[i];
  return seconds;
}

// `config` is a run's own, with everything filled in. Each op gets the median of its times in the steps after
// the first.
void print_profile(const proto::Config& config, int threads, int steps) {
  const std::unique_ptr<Device> device = open_device(threads, config);
  const ModelSpec spec = size_model(config.model());
  const int micro_batch = config.parallel().micro_batch();
  const int document = config.data().mask_documents() ? 400 : 0;
  ReferenceModel model(
      *device, {spec.width(), spec.vocab(), config.data().seq_len(), micro_batch, document},
      compile_stage(spec, training_options(config, Layout::of(config.parallel()), all_units(spec), {})));
  const int64_t micro_batches = ceil_div(config.train().batch(), micro_batch);
  const std::unique_ptr<DeviceClock> clock = device->make_clock();
  time_step(model, *clock, 1);
  std::map<std::string_view, std::vector<double>> times;
  for (int step = 0; step < steps; ++step) {
    for (const auto& [name, seconds] : time_step(model, *clock, micro_batches))
      times[name].push_back(seconds);
  }

  const Graph& graph = model.program().graph;
  std::map<std::string_view, Cost> costs{{"update", {.bytes = static_cast<double>(model.update_bytes())}}};
  for (const Node& node : graph.nodes()) {
    Cost& total = costs[visit_op(node, [](const auto& op) { return op.kName; })];
    total.flops += static_cast<double>(micro_batches) * cost_of(node, graph).flops;
    total.bytes += static_cast<double>(micro_batches) * cost_of(node, graph).bytes;
  }
  std::vector<std::string> entries;
  entries.reserve(times.size());
  for (const auto& [name, seconds] : times)
    entries.push_back(fmt::format(R"("{}": {{"seconds": {}, "flops": {}, "bytes": {}}})", name,
                                  median_of(seconds), costs[name].flops, costs[name].bytes));
  fmt::print("{{{}}}\n", fmt::join(entries, ", "));
}

}  // namespace
}  // namespace kerf

int main(int argc, char** argv) try {
  if (argc != 2 && argc < 4)
    throw kerf::InputError("usage: kerf_bench_profile THREADS|cuda [STEPS CONFIG [key=value...]]");
  const int threads = std::string_view(argv[1]) == "cuda" ? 0 : std::max(1, std::stoi(argv[1]));
  if (argc == 2) {
    kerf::print_ceilings(threads);
  } else {
    const std::vector<std::string> overrides(argv + 4, argv + argc);
    kerf::print_profile(kerf::read_config(argv[3], overrides), threads, std::max(1, std::stoi(argv[2])));
  }
  return 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return kerf::exit_status(failure);
}

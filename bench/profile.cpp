// Measures this machine's peak, or where the time of a one-rank run's step goes. It prints one JSON object.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "coordinator/config_reader.h"
#include "core/median.h"
#include "model/sizing.h"
#include "model/stage.h"
#include "worker/kernels/cpu/cpu_device.h"
#include "worker/probe/reference_model.h"

namespace kerf {
namespace {

// The best of many short tries, so that a noisy machine cannot flatter a share of it.
void print_peak(int threads) {
  double best = 0;
  for (int attempt = 0; attempt < 20; ++attempt) best = std::max(best, measure_peak_flops(threads, 0.025));
  fmt::print("{{\"flops_per_second\": {}}}\n", best);
}

using SecondsByOp = std::map<std::string_view, double>;

SecondsByOp time_step(ReferenceModel& model, DeviceClock& clock, int64_t micro_batches) {
  const auto& nodes = model.program().graph.nodes();
  clock.mark();
  for (int64_t micro = 0; micro < micro_batches; ++micro) model.run_passes(clock);
  model.update();
  clock.mark();
  const std::vector<double> intervals = clock.take_intervals();
  SecondsByOp seconds{{"update", intervals.back()}};
  for (size_t i = 0; i + 1 < intervals.size(); ++i)
    seconds[visit_op(nodes[i % nodes.size()], [](const auto& op) { return op.kName; })] += intervals[i];
  return seconds;
}

// `config` is a run's own, with everything filled in. Each op gets the median of its times in the steps after
// the first.
void print_profile(const proto::Config& config, int threads, int steps) {
  const std::unique_ptr<Device> device = make_cpu_device(threads, product_type(config));
  const ModelSpec spec = size_model(config.model());
  const int micro_batch = config.parallel().micro_batch();
  ReferenceModel model(*device, {spec.width(), spec.vocab(), config.data().seq_len(), micro_batch},
                       compile_stage(spec, training_options(config, all_units(spec), {})));
  const int64_t micro_batches = ceil_div(config.train().batch(), micro_batch);
  const std::unique_ptr<DeviceClock> clock = device->make_clock();
  time_step(model, *clock, 1);
  std::map<std::string_view, std::vector<double>> times;
  for (int step = 0; step < steps; ++step) {
    for (const auto& [name, seconds] : time_step(model, *clock, micro_batches))
      times[name].push_back(seconds);
  }

  const Graph& graph = model.program().graph;
  std::map<std::string_view, double> flops;
  for (const Node& node : graph.nodes())
    flops[visit_op(node, [](const auto& op) { return op.kName; })] +=
        static_cast<double>(micro_batches) * cost_of(node, graph).flops;
  std::vector<std::string> entries;
  entries.reserve(times.size());
  for (const auto& [name, seconds] : times)
    entries.push_back(
        fmt::format(R"("{}": {{"seconds": {}, "flops": {}}})", name, median_of(seconds), flops[name]));
  fmt::print("{{{}}}\n", fmt::join(entries, ", "));
}

}  // namespace
}  // namespace kerf

int main(int argc, char** argv) try {
  if (argc != 2 && argc < 4)
    throw kerf::InputError("usage: kerf_bench_profile THREADS [STEPS CONFIG [key=value...]]");
  const int threads = std::max(1, std::stoi(argv[1]));
  if (argc == 2) {
    kerf::print_peak(threads);
  } else {
    const std::vector<std::string> overrides(argv + 4, argv + argc);
    kerf::print_profile(kerf::read_config(argv[3], overrides), threads, std::max(1, std::stoi(argv[2])));
  }
  return 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return kerf::exit_status(failure);
}

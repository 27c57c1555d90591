#include "tests/support/problem.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/error.h"
#include "core/random.h"
#include "parallel/mpi/mpi_transport.h"
#include "worker/backend/floats.h"
#include "worker/runtime/loaded_program.h"

namespace kerf::test {
namespace {

std::vector<int32_t> make_batch(const OpCase& op_case, int64_t tokens) {
  const Random random(0, "batch");
  std::vector<int32_t> batch;
  int32_t document_start = 0;
  int32_t document_end = 0;
  for (int64_t token = 0; token < tokens; ++token) {
    const auto place = static_cast<int32_t>(token % op_case.seq_len);
    const auto draw = [&](int which, int64_t below) {
      return static_cast<int32_t>(random.bits(3 * token + which) % below);
    };
    if (place == 0 || (op_case.document > 0 && place == document_end)) {
      document_start = place;
      document_end = place + 1 + draw(2, std::max<int64_t>(1, op_case.document));
    }
    const float loss_weight = 0.25F * static_cast<float>((token + 1) % 5);  // every fifth token is no target
    batch.insert(batch.end(),
                 {draw(0, op_case.vocab), draw(1, op_case.vocab),
                  op_case.first_position + place - document_start, document_start, place + 1,
                  static_cast<int32_t>(random.bits(~token)), std::bit_cast<int32_t>(loss_weight)});
    batch.resize((token + 1) * BatchColumns::kCount);
    const int64_t sequence = token / op_case.seq_len;
    const bool is_padding = sequence % 3 == 1 && place >= op_case.seq_len - 2;
    batch[token * BatchColumns::kCount + BatchColumns::kSequenceWeight.begin] =
        std::bit_cast<int32_t>(is_padding ? 0 : 0.5F + 0.25F * static_cast<float>(sequence % 4));
  }
  return batch;
}

void poison(Device& device, std::byte* start, int64_t bytes) {
  const std::vector<unsigned char> not_numbers(bytes, 0xff);
  if (bytes > 0) device.upload(not_numbers.data(), Tensor::dense(start, DType::bfloat16, 1, bytes / 2));
}

}  // namespace

testing::AssertionResult are_close(const Tensors& got, const Tensors& wanted, double tolerance) {
  if (wanted.empty() || got.size() != wanted.size())
    return testing::AssertionFailure() << "different tensors";
  for (const auto& [name, values] : wanted) {
    const std::vector<double>& others = got.at(name);
    if (others.size() != values.size()) return testing::AssertionFailure() << name << " has another size";
    double largest = 0;
    for (const double value : values) largest = std::max(largest, std::abs(value));
    for (size_t i = 0; i < values.size(); ++i) {
      if (std::abs(others[i] - values[i]) <= tolerance * largest) continue;
      return testing::AssertionFailure() << fmt::format("{}[{}] is {}, not {}; the largest is {}", name, i,
                                                        others[i], values[i], largest);
    }
  }
  return testing::AssertionSuccess();
}

double distance(const std::vector<double>& a, const std::vector<double>& b) {
  double squares = 0;
  for (size_t i = 0; i < b.size(); ++i) squares += std::pow(a.at(i) - b[i], 2);
  return std::sqrt(squares);
}

double rounded_to(DType dtype, double value) {
  const auto single = static_cast<float>(value);
  return dtype == DType::bfloat16 ? from_bfloat16(to_bfloat16(single)) : single;
}

std::vector<double> download_values(Device& device, const Tensor& tensor) {
  std::vector<double> values(tensor.size());
  if (tensor.dtype == DType::float64) {
    device.download(tensor, values.data());
    return values;
  }
  std::vector<float> floats(tensor.size());
  download_floats(device, tensor, floats);
  return {floats.begin(), floats.end()};
}

Problem::Problem(const OpCase& op_case, DType compute)
    : program(op_case.build(compute)),
      tokens(program.graph.tokens() - (op_case.fills_batch ? 0 : op_case.seq_len)),
      batch(make_batch(op_case, tokens)) {
  const auto draw = [&](ValueId id, double mean, double spread) {
    const Random random(id, op_case.name);
    for (int64_t i = 0; i < size_of(id); ++i)
      given[id].push_back(rounded_to(program.graph[id].dtype, mean + spread * random.normal(i)));
  };
  for (const ValueId id : program.ports.inputs) draw(id, 0, op_case.input_scale);
  for (const ValueId id : program.ports.output_gradients) draw(id, 0, 1);
  for (ValueId id = 0; id < std::ssize(program.graph.values()); ++id) {
    const Value value = program.graph[id];
    if (value.storage == Storage::weight) draw(id, value.cols == 1 ? 1 : 0, 0.3);
    if (value.storage == Storage::gradient) draw(id, 0, 0.01);
    if (value.storage == Storage::cache) draw(id, 0, 1);
  }
}

std::vector<ValueId> Problem::results() const {
  std::vector<ValueId> ids = program.ports.outputs;
  ids.insert(ids.end(), program.ports.input_gradients.begin(), program.ports.input_gradients.end());
  for (ValueId id = 0; id < std::ssize(program.graph.values()); ++id) {
    const Storage storage = program.graph[id].storage;
    if (storage == Storage::gradient || storage == Storage::loss_total || storage == Storage::cache ||
        storage == Storage::expert_loads)
      ids.push_back(id);
  }
  return ids;
}

std::string Problem::label(ValueId id) const {
  return fmt::format("{}%{}", program.graph[id].name, id);
}

int64_t Problem::size_of(ValueId id) const {
  const Value value = program.graph[id];
  return value.per_token ? tokens * value.cols : value.size();
}

Tensors run_on(Device& device, const Problem& problem) {
  const Program& program = problem.program;
  const MemoryPlan& memory = program.memory;
  const auto transport = make_mpi_transport();
  const ParameterStore store(device, StateLayout(program.graph.parameters()), program.graph.compute(),
                             ParameterStore::Contents::training_state, program.graph.is_exact());
  const DeviceMemory total = device.allocate(sizeof(double));
  Runtime runtime{device, *transport, Groups(*transport), store,
                  Tensor::dense(total.get(), DType::float64, 1, 1)};
  DeviceMemory loads;
  for (const Value& value : program.graph.values()) {
    if (value.storage != Storage::expert_loads || runtime.expert_loads) continue;
    loads = device.allocate(value.bytes());
    runtime.expert_loads = Tensor::dense(loads.get(), DType::float32, value.rows.size(), value.cols);
  }
  LoadedProgram loaded(program, runtime);

  const DeviceMemory batch = device.allocate(std::ssize(problem.batch) * 4);
  MicroBatch micro{problem.tokens,
                   Tensor::dense(batch.get(), DType::int32, problem.tokens, BatchColumns::kCount)};
  micro.host_batch = problem.batch;
  device.upload(problem.batch.data(), micro.batch);
  std::vector<DeviceMemory> regions;
  for (size_t region = 0; region < micro.regions.size(); ++region) {
    micro.regions.at(region) =
        regions.emplace_back(device.allocate(memory.region_bytes.values.at(region))).get();
    poison(device, micro.regions.at(region), memory.region_bytes.values.at(region));
  }
  for (const auto& [id, values] : problem.given) {
    std::vector<double> units = values;
    for (double& each : units) each = std::round(each * units_in_one(Grid::parameters));
    if (program.graph[id].is_wide()) {
      device.upload(units.data(), loaded.locate(id, micro));
    } else {
      upload_floats(device, std::vector<float>(values.begin(), values.end()), loaded.locate(id, micro));
    }
  }

  for (int64_t node = 0; node < program.all().end; ++node) {
    if (node == program.backward.begin || node == program.weights.begin)
      poison(device, micro.regions.front(), memory.bytes(Region::scratch));
    loaded.run({node, node + 1}, micro);
    if (node + 1 == program.all().end) break;  // the ports' lifetimes end here too
    for (ValueId id = 0; id < std::ssize(memory.first); ++id) {
      if (memory.at(id, node).lifetime.end != node + 1) continue;
      poison(device, loaded.locate(id, micro, node).data, program.graph[id].bytes());
    }
  }

  Tensors results;
  for (const ValueId id : problem.results()) {
    std::vector<double>& values = results[problem.label(id)] =
        download_values(device, loaded.locate(id, micro));
    if (program.graph[id].storage != Storage::gradient || !program.graph[id].is_wide()) continue;
    for (double& units : values) units /= units_in_one(Grid::parameters);
  }
  return results;
}

}  // namespace kerf::test

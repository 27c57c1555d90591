#include "model/graph/program.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <utility>

#include "core/error.h"
#include "model/graph/gradients.h"

namespace kerf {
namespace {

void derive_backward(Graph& graph, Ports& ports) {
  Gradients gradients(graph);
  for (const ValueId output : ports.outputs) {
    gradients.add(output, ports.output_gradients.emplace_back(gradients.buffer_for(output)));
  }
  gradients.derive(ports.inputs);
  for (const ValueId input : ports.inputs) {
    ensure(ports.input_gradients.emplace_back(gradients.take(input)) != kNoValue, "nothing depends on {}",
           graph[input].name);
  }
}

std::string describe_result(const Program& program, ValueId id, int64_t node) {
  constexpr std::array kPlacements{"same",       "shared",        "partial",
                                   "split_rows", "split_columns", "split_tokens"};
  constexpr std::array kRegionNames{"scratch", "saved", "boundary", "deferred"};
  const Value value = program.graph[id];
  std::string text = fmt::format("{}%{} [{}, {}] {}", value.name, id, value.rows.size(), value.cols,
                                 kPlacements.at(static_cast<size_t>(value.placement)));
  const ValueId root = program.graph.root(id);
  if (program.graph[root].storage == Storage::activation) {
    const Location& location = program.memory.at(root, node);
    text += fmt::format(" {}+{}", kRegionNames.at(static_cast<size_t>(location.region)), location.offset);
  }
  return text;
}

std::string describe_node(const Program& program, int64_t index) {
  const Node& node = program.graph.nodes()[index];
  std::vector<std::string> arguments;
  std::vector<std::string> results;
  if (const std::optional<Peers> peers = peers_of(node)) arguments.emplace_back(name_of(peers->axis));
  for (const Operand& operand : operands_of(node)) {
    if (operand.access == Access::read || operand.access == Access::hold) {
      arguments.push_back(fmt::format("{}%{}", program.graph[operand.id].name, operand.id));
    } else {
      results.push_back(describe_result(program, operand.id, index));
    }
  }
  return fmt::format("  {}({}) -> {}\n", visit_op(node, [](const auto& op) { return op.kName; }),
                     fmt::join(arguments, ", "), fmt::join(results, "; "));
}

}  // namespace

Cost Program::cost(Range nodes) const {
  Cost total;
  for (int64_t node = nodes.begin; node < nodes.end; ++node) total += cost_of(graph.nodes()[node], graph);
  return total;
}

std::span<const Task> Program::tasks_of(Range nodes) const {
  const auto first_from = [&](int64_t node) {
    return std::ranges::partition_point(tasks, [&](const Task& task) { return task.node < node; });
  };
  return {first_from(nodes.begin), first_from(nodes.end)};
}

Program compile(Graph graph, std::vector<ValueId> inputs, std::vector<ValueId> outputs,
                const BackwardOptions& options, const std::function<void(Graph&, Passes&)>& extend,
                int tensor_chunks) {
  Ports ports{.inputs = std::move(inputs), .outputs = std::move(outputs)};
  const Range forward{0, std::ssize(graph.nodes())};
  if (graph.training()) derive_backward(graph, ports);
  std::vector<Node> later =
      with_recomputation(graph, forward.end, ports.inputs, options.recomputation, options.overlaps);
  const int64_t deferred = options.defers_weights ? defer_weight_gradients(later) : 0;
  if (options.overlaps) hide_exchanges(later, tensor_chunks > 1);
  graph.replace_nodes_from(forward.end, later);

  const int64_t end = std::ssize(graph.nodes());
  Passes passes{forward, {forward.end, end - deferred}, {end - deferred, end}};
  if (extend) extend(graph, passes);
  const std::vector<Range> chunked =
      tensor_chunks > 1 ? find_chunked_runs(graph, passes) : std::vector<Range>();
  MemoryPlan memory = plan_memory(graph, passes, ports, chunked);
  std::vector<Task> tasks = list_tasks(graph, chunked, tensor_chunks, options.overlaps);
  return {passes, std::move(graph), std::move(ports), std::move(memory), std::move(tasks)};
}

std::string to_string(const Program& program) {
  std::string text;
  for (const auto& [name, pass] : {std::pair{"forward", program.forward},
                                   {"backward", program.backward},
                                   {"weights", program.weights},
                                   {"reduce", program.reduce},
                                   {"gather", program.gather},
                                   {"settle", program.settle}}) {
    if (!pass.empty()) text += fmt::format("{}:\n", name);
    for (int64_t index = pass.begin; index < pass.end; ++index) text += describe_node(program, index);
  }
  return text;
}

}  // namespace kerf

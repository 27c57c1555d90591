#pragma once

#include "model/graph/gradients.h"
#include "tests/support/op_cases.h"

// What the files of op cases share.
namespace kerf::test {

struct Builder {
  Graph graph;
  std::vector<ValueId> inputs;

  ValueId input(int64_t cols, Placement placement = Placement::same) {
    return inputs.emplace_back(graph.activation("x" + std::to_string(inputs.size()), cols, placement));
  }
  ValueId matrix(int64_t rows, int64_t cols, Placement placement, const std::string& name = "matrix") {
    const LogicalTensor tensor{name, {rows, cols}};
    return graph.parameter(Parameter::of(tensor, tensor.whole(), placement));
  }
  ValueId vector(const std::string& name, int64_t size, Placement placement = Placement::same) {
    const LogicalTensor tensor{name, {size}};
    return graph.parameter(Parameter::of(tensor, tensor.whole(), placement));
  }
  // An input whose gradient is a copy. Unlike a port, the op under test may overwrite it and its gradient.
  ValueId inner(int64_t cols) { return add(graph, {input(cols), input(cols)}); }
  ValueId positions() { return graph.batch_input("positions", BatchColumns::kPosition); }
  ValueId noise() { return graph.batch_input("noise", BatchColumns::kNoise); }
  Terms all_terms(int64_t width) {
    return {input(width), inner(width), vector("branch_bias", width), 1.5, Dropout::at("site", 0.3), noise()};
  }
};

using Outputs = std::vector<ValueId>;

inline std::function<Program(DType)> program(int64_t tokens, const std::function<Outputs(Builder&)>& body,
                                             bool training = true) {
  return [=](DType compute) {
    Builder builder{Graph(tokens, {}, training, compute)};
    Outputs outputs = body(builder);
    return compile(std::move(builder.graph), builder.inputs, std::move(outputs));
  };
}

inline constexpr ActivationKind kSwiGlu{Nonlinearity::swish, true};

std::vector<OpCase> attention_cases();
std::vector<OpCase> expert_cases();
std::vector<OpCase> exact_cases();

}  // namespace kerf::test

#include <gmock/gmock.h>

#include <cmath>

#include "model/graph/gradients.h"
#include "model/position_tables.h"
#include "model/stage.h"
#include "tests/support/configs.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

ValueId matrix(Graph& graph, const std::string& name, Placement placement) {
  const LogicalTensor tensor{name, {8, 8}};
  return graph.parameter(Parameter::of(tensor, tensor.whole(), placement));
}

template <class Op>
int64_t count_of(const Program& program, Range nodes) {
  return std::count_if(
      program.graph.nodes().begin() + nodes.begin, program.graph.nodes().begin() + nodes.end,
      [](const Node& node) { return visit_op(node, [](const auto& op) { return op.kName == Op::kName; }); });
}

TEST(Graph, DerivesTheSumsOfASlicedBranch) {
  Graph graph(4, {.index = 0, .count = 2}, true);
  const ValueId x = graph.activation("x", 8, Placement::same);
  const ValueId a = matrix(graph, "a", Placement::split_rows);
  const ValueId inner = linear(graph, redistribute(graph, x, Placement::shared), a, "inner");
  const ValueId y = redistribute(
      graph, linear(graph, inner, matrix(graph, "b", Placement::split_columns), "y"), Placement::same);
  const std::string dump = to_string(compile(std::move(graph), {x}, {y}));
  EXPECT_EQ(dump, R"(forward:
  linear(x%2, a%1) -> inner%3 [4, 8] split_columns saved+0
  linear(inner%3, b%4) -> y%5 [4, 8] partial scratch+0
  start_all_reduce(tensor, y%5) -> y%6 [4, 8] same saved+256
  wait(y%5) -> y%6 [4, 8] same saved+256
backward:
  linear_input_grad(d_y%8, b%4) -> d_inner%9 [4, 8] split_columns scratch+0
  linear_weight_grad(d_y%8, inner%3) -> d_b%10 [8, 8] split_columns
  linear_input_grad(d_inner%9, a%1) -> d_x%11 [4, 8] partial scratch+256
  start_all_reduce(tensor, d_x%11) -> d_x%13 [4, 8] same boundary+256
  linear_weight_grad(d_inner%9, x%2) -> d_a%12 [8, 8] split_rows
  wait(d_x%11) -> d_x%13 [4, 8] same boundary+256
)");
}

TEST(Graph, RefusesAMissingSumAcrossRanks) {
  Graph graph(4, {.index = 0, .count = 2}, true);
  const ValueId same = graph.activation("x", 8, Placement::same);
  const ValueId partial = graph.activation("terms", 8, Placement::partial);
  EXPECT_THAT([&] { linear(graph, same, matrix(graph, "a", Placement::split_rows), "y"); },
              ThrowsMessage<Error>(HasSubstr("placements of x and a")));
  EXPECT_THAT([&] { add(graph, {same, partial}); }, ThrowsMessage<Error>(HasSubstr("cannot be added")));
}

TEST(Graph, RefusesAGradientThatNoRuleTakes) {
  Graph graph(4, {}, true);
  const ValueId x = graph.activation("x", 8, Placement::same);
  const ValueId y = graph.activation_like(x, "ruleless");
  graph.emit(Add{{x, x}, y});
  EXPECT_THAT([&] { compile(graph, {x}, {y}); }, ThrowsMessage<Error>(HasSubstr("gradient of ruleless")));
}

TEST(Graph, RefusesAVectorWhoseGradientWouldNotBeSummed) {
  Graph graph(4, {.index = 0, .count = 2}, true);
  const ValueId heads = graph.activation("x", 8, Placement::split_columns);
  const LogicalTensor tensor{"vector", {8}};
  const ValueId same = graph.parameter(Parameter::of(tensor, tensor.whole(), Placement::same));
  EXPECT_THAT([&] { norm(graph, heads, {.gain = same}); }, ThrowsMessage<Error>(HasSubstr("cannot norm")));
  EXPECT_THAT([&] { add(graph, {.branch = heads, .bias = same}); },
              ThrowsMessage<Error>(HasSubstr("does not fit")));
}

TEST(Rope, AnglesAreExactFarOut) {
  Graph graph(1, {}, false);
  rope_angles(graph, 100'001, from_text<proto::RopeConfig>("dims: 4"));
  std::vector<float> table(size_t{100'001} * 4);
  graph.constants().front().fill(table);
  EXPECT_THAT(std::vector(table.end() - 4, table.end()),
              testing::Pointwise(testing::FloatNear(1e-7),
                                 {std::cos(1e5), std::cos(1e3), std::sin(1e5), std::sin(1e3)}));
}

TEST(Stage, ALayerHasFourMatmulsAndTwoAllReducesEachWay) {
  const ModelSpec model = model_of("layers: 3 width: 64 heads: 4 vocab: 100");
  const Program program = compile_stage(model, {.units = {2, 3}, .tensor_rank = {1, 2}, .seq_len = 16});
  EXPECT_EQ(count_of<Linear>(program, program.forward), 4);
  EXPECT_EQ(count_of<StartAllReduce>(program, program.forward), 2);
  EXPECT_EQ(count_of<StartAllReduce>(program, program.backward), 2);
  EXPECT_EQ(count_of<Add>(program, program.backward), 0) << "the norms' kernels add the residual's gradient";
  EXPECT_EQ(program.cost(program.forward).traffic, 2 * 16 * 64 * 4);
}

TEST(Stage, AParallelBlockWithASharedNormHasOneInputMatmulAndOneAllReduceEachWay) {
  for (const char* preset : {"GPTJ", "FALCON", "PALM", "COHERE2"}) {
    const ModelSpec model =
        model_of(fmt::format("preset: PRESET_{} layers: 3 width: 64 heads: 4 vocab: 100", preset));
    const Program program = compile_stage(model, {.units = {2, 3}, .tensor_rank = {1, 2}, .seq_len = 16});
    EXPECT_EQ(count_of<Linear>(program, program.forward), 3) << preset;
    EXPECT_EQ(count_of<StartAllReduce>(program, program.forward), 1) << preset;
    EXPECT_EQ(count_of<StartAllReduce>(program, program.backward), 1) << preset;
    EXPECT_EQ(count_of<Add>(program, program.backward), 0)
        << preset << ": the parts' gradients need no copies";
  }
}

TEST(Stage, AttentionCostsOnlyThePairsThatMeet) {
  const auto flops = [](const std::string& span) {
    const ModelSpec model = model_of("layers: 1 width: 8 heads: 1 vocab: 9 " + span);
    const Program program = compile_stage(model, {.units = {1, 2}, .seq_len = 50});
    return program.cost(program.forward).flops;
  };
  for (const auto& [window, stride] : {std::pair{7, 0}, {7, 3}, {6, 3}, {4, 49}, {4, 50}, {60, 2}}) {
    int missing = 0;
    for (int distance = window; distance < 50; ++distance)
      missing += stride > 0 && distance % stride == 0 ? 0 : 50 - distance;
    EXPECT_EQ(flops("") - flops(fmt::format("window: {} stride: {}", window, stride)), missing * 2 * 2 * 8);
  }
}

Program middle_stage(const std::string& switches, bool sequence, const BackwardOptions& backward) {
  return compile_stage(
      model_of("layers: 8 width: 64 heads: 4 vocab: 100 " + switches),
      {.units = {2, 8}, .tensor_rank = {1, 4}, .seq_len = 64, .sequence = sequence, .backward = backward});
}

TEST(Stage, SequenceParallelismMovesAsMuchAndSavesLess) {
  const Program whole = middle_stage("", false, {});
  const Program split = middle_stage("", true, {});
  EXPECT_EQ(count_of<StartAllReduce>(split, split.all()), 0);
  EXPECT_EQ(split.cost(split.all()).traffic, whole.cost(whole.all()).traffic);
  EXPECT_EQ(split.memory.bytes(Region::boundary), whole.memory.bytes(Region::boundary) / 4);
  EXPECT_LT(split.memory.bytes(Region::saved), whole.memory.bytes(Region::saved) * 0.8);
}

TEST(Stage, RecomputationSavesLessAndOnlyFullRepeatsMatmuls) {
  for (const char* switches : {"", "preset: PRESET_GEMMA3", "preset: PRESET_VANILLA",
                               "preset: PRESET_DEEPSEEK", "preset: PRESET_GPTJ"}) {
    const Program none = middle_stage(switches, true, {});
    const Program selective = middle_stage(switches, true, {Recomputation::selective});
    const Program full = middle_stage(switches, true, {Recomputation::full});
    EXPECT_EQ(selective.cost(selective.all()).flops, none.cost(none.all()).flops) << switches;
    EXPECT_LT(selective.memory.bytes(Region::saved), none.memory.bytes(Region::saved) * 0.8) << switches;
    EXPECT_LE(full.cost(full.backward).flops, none.cost(none.all()).flops) << switches;
    // Each layer's output, and the last one's gradient: a quarter of the tokens each.
    EXPECT_EQ(full.memory.bytes(Region::saved), 7 * 16 * 64 * 4) << switches;
  }
}

TEST(Stage, PutsOffEveryMatrixGradientAndNothingElse) {
  const Program program = middle_stage("", false, {.defers_weights = true});
  EXPECT_EQ(count_of<LinearWeightGrad>(program, program.backward), 0);
  EXPECT_EQ(count_of<LinearWeightGrad>(program, program.weights), 6 * 4);
  EXPECT_EQ(program.weights.size(), 6 * 4);
}

TEST(Stage, CostsSixFlopsAWeightAndAToken) {
  const ModelSpec model = model_of("layers: 2 width: 64 heads: 4 ffn_width: 100 vocab: 50");
  const Program program = compile_stage(model, {.units = all_units(model), .micro_batch = 3, .seq_len = 16});
  const int weights = 2 * (4 * 64 * 64 + 3 * 64 * 100) + 50 * 64;
  const int attention = 2 * 7 * 64 * 17;  // layers, matmuls, width, and twice the mean number of keys
  EXPECT_EQ(program.cost(program.all()).flops, 3 * 16 * (6 * weights + attention));
}

TEST(Stage, SpendsNothingOnGradientsThatNoTrainedParameterNeeds) {
  const ModelSpec model = model_of("layers: 3 width: 64 heads: 4 vocab: 50");
  const auto trained_in = [&](Range units) {
    return compile_stage(
        model, {.units = all_units(model), .seq_len = 16, .is_frozen = [&](const Parameter& each) {
                  return !each.name.starts_with("layers.") || !units.contains(std::stoi(each.name.substr(7)));
                }});
  };
  const Program first = trained_in({0, 1});
  EXPECT_EQ(count_of<LinearWeightGrad>(first, first.all()), 4);
  EXPECT_EQ(count_of<AttentionGrad>(first, first.all()), 3);
  EXPECT_EQ(count_of<EmbedGrad>(first, first.all()), 0);
  const Program last = trained_in({2, 3});
  EXPECT_EQ(count_of<AttentionGrad>(last, last.all()), 1);
  EXPECT_LT(last.memory.bytes(Region::saved), first.memory.bytes(Region::saved) / 2);
  EXPECT_TRUE(trained_in({}).backward.empty());
}

TEST(Stage, MemoryIsLinearInTheSequenceAndHoldsFewLogits) {
  const auto arena = [](const std::string& sizes, int64_t seq_len, bool training) {
    const ModelSpec model = model_of("width: 64 heads: 4 " + sizes);
    return compile_stage(model, {.units = all_units(model), .seq_len = seq_len, .training = training})
        .memory.all_bytes();
  };
  EXPECT_LE(arena("layers: 2 vocab: 100", 8192, true), 8 * arena("layers: 2 vocab: 100", 1024, true));
  EXPECT_LT(arena("layers: 1 vocab: 50000", 8192, true), int64_t{8192} * 50000 * 4 / 10);
  EXPECT_EQ(arena("layers: 12 vocab: 100", 256, false), arena("layers: 3 vocab: 100", 256, false));
}

}  // namespace
}  // namespace kerf::test

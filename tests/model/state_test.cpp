// Where a rank's state lies, who owns it, and the collectives that follow from that.
#include <gmock/gmock.h>

#include <map>
#include <set>

#include "model/stage.h"
#include "model/state/ownership.h"
#include "tests/support/configs.h"
#include "tests/support/property.h"

namespace kerf::test {
namespace {

using testing::ElementsAre;

TEST(Ownership, GivesEachElementOneOwnerAndEachGroupOneOrder) {
  EXPECT_TRUE(holds(
      [] {
        const int kv_heads = pick(1, 3);
        const int heads = kv_heads * pick(1, 4);
        const ModelSpec model = model_of(
            fmt::format("layers: 2 width: {} heads: {} kv_heads: {} head_dim: 2 ffn_width: 13 vocab: "
                        "17 tie_embeddings: {}",
                        pick(0, 1) == 1 ? 4 : 128, heads, kv_heads, pick(0, 1) == 1));
        Mesh mesh{pick(1, std::min(heads, 5)), pick(1, 3), pick(1, 3), pick(1, 2)};
        mesh.weight_shards = std::array{1, mesh.data, mesh.copies()}.at(pick(0, 2));
        const Layout layout{.mesh = mesh, .shard_optimizer = pick(0, 1) == 1};
        Partition partition{
            mesh, std::vector<Range>(size_t{mesh.pipeline == 2 && pick(0, 1) == 1 ? 2U : 1U} * mesh.pipeline),
            pick(0, 1) == 1, layout.optimizer_shards()};
        const int64_t stages = std::ssize(partition.stages);
        for (int stage = 0; stage < stages; ++stage) partition.stages[stage] = share(4, stages, stage);

        std::map<std::string, std::vector<Slice>> owned;
        std::map<std::vector<int>, std::vector<std::string>> views;  // of a group, by each of its members
        for (const int rank : mesh.all_ranks()) {
          const Ownership ownership = find_ownership(model, partition, rank);
          std::set<std::string> names;
          for (const Holding& holding : ownership.owned)
            RC_ASSERT(names.insert(holding.piece.tensor.name).second);
          for (const Holding& holding : ownership.owned)
            owned[holding.piece.tensor.name].push_back(holding.piece.slice);
          for (const SharedHoldings& group : ownership.shared) {
            std::string& view = views[group.ranks].emplace_back();
            for (const Holding& holding : group.holdings)
              view += holding.piece.tensor.name + to_string(holding.piece.slice);
          }
        }
        for (const LogicalTensor& tensor : logical_tensors(model))
          RC_ASSERT(covers_once(tensor.whole(), owned[tensor.name]));
        for (const auto& [ranks, seen] : views) RC_ASSERT(seen == std::vector(ranks.size(), seen.front()));
      },
      60));
}

TEST(StateLayout, PutsALayersMatricesOfOneWidthInOneBucketUntilThatIsFull) {
  const auto buckets_of = [](const std::string& sizes) {
    const StateLayout layout(stage_parameters(model_of("layers: 1 vocab: 9 " + sizes), {1, 2}, {}));
    std::vector<size_t> counts;
    for (const Bucket& bucket : layout.buckets()) counts.push_back(bucket.parameters.size());
    return counts;
  };
  // The two gains; qkv, out and up; down.
  EXPECT_THAT(buckets_of("width: 256 heads: 4 ffn_width: 704"), ElementsAre(2, 3, 1));
  EXPECT_THAT(buckets_of("width: 4096 heads: 32 ffn_width: 14336"), ElementsAre(2, 1, 1, 1, 1));
}

TEST(StateLayout, GivesReplicasEqualPartsWhereAFewRowsOfPaddingDo) {
  const ModelSpec model = model_of("layers: 1 width: 256 heads: 4 ffn_width: 704 vocab: 1001");
  for (const int replica : {0, 2}) {
    const StateLayout layout =
        find_state_layout(model, {{1, 1, 3}, {{0, 3}}, false, 3}, {.replica = replica});
    EXPECT_EQ(std::ranges::count(layout.buckets(), true, &Bucket::is_sharded), 4);
    for (const Bucket& bucket : layout.buckets())
      EXPECT_EQ(bucket.own_rows.size() * (bucket.is_sharded ? 3 : 1), bucket.rows);
  }
}

// Otherwise a ring would add up the copies' gradients in different orders, and their bits would drift apart.
TEST(StateLayout, HasWhatTensorRanksCopyAtOnePlaceInBucketsOfOneSize) {
  const ModelSpec model =
      model_of("preset: PRESET_GPT2 layers: 2 width: 384 heads: 3 ffn_width: 1000 vocab: 77");
  const auto places = [&](int tensor_rank) {
    const StateLayout layout = find_state_layout(model, {{2, 1, 3}, {{0, 4}}}, {.tensor_rank = tensor_rank});
    std::map<std::string, std::pair<Range, int64_t>> found;
    for (const Holding& holding : holdings_of(layout.parameters())) {
      if (layout.parameters()[holding.parameter].placement != Placement::same) continue;
      const Bucket& bucket = layout.buckets()[layout.bucket_of(holding)];
      found[holding.piece.tensor.name] = {layout.elements_of(holding).shifted(-bucket.offset),
                                          bucket.elements().size()};
    }
    return found;
  };
  EXPECT_GT(places(0).size(), 10);
  EXPECT_EQ(places(0), places(1));
}

// Each pass's collectives of buckets, and its matmuls as dots.
std::vector<std::string> step_of(const Partition& partition, const std::string& switches,
                                 const BackwardOptions& backward = {}) {
  const ModelSpec model = model_of("layers: 1 width: 256 heads: 4 ffn_width: 704 vocab: 9 " + switches);
  const Ownership ownership = find_ownership(model, partition, 0);
  const Program program = compile_stage(model, {.units = {1, 2},
                                                .tensor_rank = {0, partition.mesh.tensor},
                                                .seq_len = 8,
                                                .sequence = partition.sequence,
                                                .backward = backward,
                                                .ownership = &ownership,
                                                .overlaps_all_gather = backward.overlaps});
  std::vector<std::string> passes;
  for (const Range pass :
       {program.forward, program.backward, program.weights, program.reduce, program.gather}) {
    std::string& text = passes.emplace_back();
    for (const Node& node : std::span(program.graph.nodes()).subspan(pass.begin, pass.size())) {
      if (is_one_of<Linear, LinearWeightGrad>(node)) text += ".";
      const Value value = program.graph[program.graph.root(operands_of(node).front().id)];
      if (value.storage != Storage::weight_bucket && value.storage != Storage::gradient_bucket) continue;
      const std::optional<Peers> peers = peers_of(node);
      text += fmt::format("[{}{} {}]", visit_op(node, [](const auto& op) { return op.kName; }),
                          peers ? fmt::format(" {}", name_of(peers->axis)) : "", value.source);
    }
  }
  return passes;
}

TEST(StepCollectives, StartAsEachGradientIsDoneAndAreAwaitedAsEachWeightIsNeeded) {
  const Partition sharded{{1, 1, 2}, {{1, 2}}, false, 2};
  EXPECT_THAT(
      step_of(sharded, ""),
      ElementsAre("[wait 1]...[wait 2].",
                  ".[start_reduce_scatter data 2]...[start_reduce_scatter data 1][start_all_reduce data 0]",
                  "", "[wait 2][wait 1][wait 0]", "[start_all_gather data 1][start_all_gather data 2]"));
  EXPECT_EQ(step_of(sharded, "", {.defers_weights = true}).at(2),
            "[start_all_reduce data 0].[start_reduce_scatter data 2]...[start_reduce_scatter data 1]");
  EXPECT_THAT(
      step_of(sharded, "", {.overlaps = false}),
      ElementsAre("....", "....", "",
                  "[start_reduce_scatter data 2][start_reduce_scatter data 1][start_all_reduce data 0]"
                  "[wait 2][wait 1][wait 0]",
                  "[start_all_gather data 1][start_all_gather data 2][wait 1][wait 2]"));
}

TEST(WeightSharding, GathersBehindAsManyWeightsAndScattersLikewise) {
  const ModelSpec model = model_of("layers: 12 width: 1024 heads: 8 ffn_width: 2816 vocab: 256");
  const Ownership ownership =
      find_ownership(model, {{.data = 4, .weight_shards = 4}, {all_units(model)}, false, 4}, 0);
  const auto scratch_in_layers = [&](bool overlaps) {
    const Program program = compile_stage(
        model, {.units = all_units(model), .backward = {.overlaps = overlaps}, .ownership = &ownership});
    int unhidden = 0;
    for (auto node = program.graph.nodes().begin(); node != program.graph.nodes().end(); ++node) {
      if (peers_of(*node).value_or(Peers{}).axis != Axis::shard) continue;
      const auto wait = std::find_if(node, program.graph.nodes().end(), [&](const Node& later) {
        return is_one_of<Wait>(later) && std::get<Wait>(later).out == operands_of(*node).back().id;
      });
      if (std::none_of(node, wait, is_one_of<Linear, LinearInputGrad, LinearWeightGrad>)) ++unhidden;
    }
    // The embedding's two, the head's reduce-scatter, and the first of each pass and the last.
    EXPECT_THAT(unhidden, overlaps ? testing::Matcher<int>(testing::Le(6)) : testing::Eq(12 * 12 + 4));
    return static_cast<double>(program.memory.bytes(Region::scratch)) / (4.0 * 1024 * (4 * 1024 + 3 * 2816));
  };
  EXPECT_LT(scratch_in_layers(true), 2.3);
  EXPECT_LT(scratch_in_layers(false), 0.5);
  const StateBytes bytes = ownership.layout.bytes(kEveryUnit, DType::float32, true);
  EXPECT_NEAR(static_cast<double>(bytes.total()) / static_cast<double>(count_parameters(model)), 16.0 / 4,
              0.01);
}

TEST(ContextRanks, HaveEachPlaceOnceAndAsManyPairs) {
  for (const auto& [seq_len, count] : {std::pair{4, 4}, {7, 3}, {1000, 7}, {4096, 8}}) {
    std::vector<Slice> chunks;
    std::vector<double> pairs(count);
    for (int index = 0; index < count; ++index) {
      const ContextRank rank{index, count};
      const auto [front, back] = rank.chunks_of(seq_len);
      EXPECT_EQ(front.size() + back.size(), rank.tokens_of(seq_len));
      for (const Range chunk : {front, back}) {
        if (!chunk.empty()) chunks.push_back({chunk, {0, 1}});
        pairs[index] += static_cast<double>(chunk.size() * (chunk.begin + chunk.end + 1)) / 2;
      }
    }
    EXPECT_TRUE(covers_once({{0, seq_len}, {0, 1}}, chunks));
    EXPECT_LE(std::ranges::max(pairs) - std::ranges::min(pairs), 2 * seq_len);
  }
}

TEST(StepCollectives, AddUpCopiedKvHeadsOneByOneAndSharedGainsAtOnce) {
  EXPECT_EQ(step_of({{2, 1, 1}, {{1, 2}}}, "").at(3), "");
  EXPECT_EQ(step_of({{2, 1, 1}, {{1, 2}}, true}, "").at(3), "[start_all_reduce tensor 0][wait 0]");
  EXPECT_EQ(step_of({{2, 1, 1}, {{1, 2}}}, "kv_heads: 1").at(3),
            "[start_all_reduce tensor 1][start_all_reduce tensor 1][wait 1][wait 1]");
}

}  // namespace
}  // namespace kerf::test

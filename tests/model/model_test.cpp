#include <cmath>
#include <map>
#include <set>

#include "model/slices.h"
#include "model/stage.h"
#include "proto/fields.h"
#include "tests/support/configs.h"
#include "tests/support/files.h"
#include "tests/support/property.h"

namespace kerf::test {
namespace {

// The totals that transformers reports for these models.
TEST(Presets, CountPublishedModels) {
  const auto count = [](const std::string& keys) {
    return count_parameters(size_model(from_text<proto::ModelConfig>(keys)));
  };
  EXPECT_EQ(count("preset: PRESET_GPT2 layers: 12 width: 768 vocab: 50257 max_positions: 1024"), 124'439'808);
  EXPECT_EQ(count("preset: PRESET_GPTJ layers: 28 width: 4096 heads: 16 vocab: 50400 max_positions: 2048"),
            6'050'882'784);
  EXPECT_EQ(count("preset: PRESET_BLOOM layers: 24 width: 1024 vocab: 250880 max_positions: 2048"),
            559'214'592);
  EXPECT_EQ(count("preset: PRESET_OPT layers: 24 width: 1024 embedding_width: 512 norm_placement: "
                  "NORM_PLACEMENT_POST "
                  "vocab: 50272 max_positions: 2048"),
            331'196'416);
  EXPECT_EQ(
      count("preset: PRESET_GEMMA2 layers: 26 width: 2304 heads: 8 kv_heads: 4 head_dim: 256 ffn_width: 9216 "
            "vocab: 256000 max_positions: 8192"),
      2'614'341'888);
}

TEST(Presets, EachMeetsACountAndIsSettledInOneGo) {
  for (int preset = proto::Preset_MIN; preset <= proto::Preset_MAX; ++preset) {
    const std::string name = proto::Preset_Name(static_cast<proto::Preset>(preset));
    const ModelSpec model = model_of("params: 300000000 vocab: 32000 preset: " + name);
    EXPECT_NEAR(static_cast<double>(count_parameters(model)) / 3e8, 1, 0.05) << name;
    EXPECT_EQ(proto::one_line(size_model(model)), proto::one_line(model));
  }
}

TEST(Switches, GoOverThePresetsAndDropThoseOfItsThatHaveNoEffect) {
  const std::string sizes = "layers: 13 width: 64 vocab: 9 ";
  const ModelSpec plain = model_of(sizes + "preset: PRESET_GPTJ norm: NORM_RMS position: POSITION_ALIBI");
  EXPECT_FALSE(plain.has_norm_bias() || plain.has_rope());
  EXPECT_TRUE(plain.ffn_bias() && !plain.qkv_bias());
  const ModelSpec biased =
      model_of(sizes + "preset: PRESET_QWEN2 bias: false ffn_bias: true dropout: 0.1 attention_dropout: 0");
  EXPECT_TRUE(biased.ffn_bias() && !biased.qkv_bias());
  EXPECT_EQ(std::pair(biased.branch_dropout(), biased.attention_dropout()), std::pair(0.1, 0.0));

  const ModelSpec gemma = model_of(sizes + "preset: PRESET_GEMMA3 window: 7");
  for (const int layer : {0, 4, 5, 6, 11, 12}) {
    EXPECT_EQ(layer_of(gemma, layer).window(), layer % 6 == 5 ? 0 : 7);
    EXPECT_EQ(layer_of(gemma, layer).rope().base(), layer % 6 == 5 ? 1e6 : 1e4);
  }
}

TEST(Switches, ThatMakeNoSenseAreRefusedWithTheReason) {
  for (const auto& [keys, words] : std::vector<std::pair<std::string, std::string>>{
           {"position: POSITION_ALIBI rope {base: 9}",
            "model.rope.base=9 has no effect without model.position=rope"},
           {"norm_bias: true", "without model.norm=layer"},
           {"shared_norm: false", "without a parallel block"},
           {"kv_rank: 8", "without model.latent=true"},
           {"rope {factor: 2}", "no effect with model.rope.scaling=none"},
           {"rope {scaling: ROPE_SCALING_LINEAR}", "needs model.rope.factor"},
           {"rope {scaling: ROPE_SCALING_YARN factor: 2}", "needs model.rope.original_positions"},
           {"rope {dims: 64}", "more than model.head_dim=32"},
           {"stride: 4", "needs model.window"},
           {"pattern {position: POSITION_LEARNED}", "added to the embedding"},
           {"pattern {} pattern {position: POSITION_NONE rope {base: 9}}", "its position is not rope"},
           {"latent: true kv_heads: 1", "each head expands keys of its own"},
           {"latent: true qk_norm: QK_NORM_HEAD", "the latents are normed already"},
           {"position: POSITION_T5 t5_distance: 16", "more than half of model.t5_buckets"}}) {
    EXPECT_THAT([text = "layers: 2 width: 64 vocab: 9 " + keys] { model_of(text); }, RefusedWith(words));
  }
}

TEST(ArchitectureChange, GoesByWhatEachLayerDoes) {
  const auto change = [](const std::string& before, const std::string& after) {
    const std::string sizes = "layers: 4 width: 64 vocab: 9 ";
    ModelSpec wanted = model_of(sizes + after);
    wanted.set_max_positions(100);
    const auto found = architecture_change(model_of(sizes + before), wanted);
    return found ? found->key + "=" + found->after : "";
  };
  EXPECT_EQ(change("window: 4096", "preset: PRESET_MISTRAL dropout: 0.1 init_std: 1"), "");
  EXPECT_EQ(change("window: 5 pattern {} pattern {window: 0}", "pattern {window: 5} pattern {}"), "");
  EXPECT_EQ(change("window: 5", "window: 5 pattern {repeat: 3} pattern {window: 6}"), "window=6 in layer 3");
  EXPECT_EQ(change("", "rope {pairs: ROPE_PAIRS_ADJACENT}"), "rope.pairs=adjacent");
  EXPECT_EQ(change("position: POSITION_NONE", "position: POSITION_SINUSOIDAL"), "position=sinusoidal");
  EXPECT_EQ(change("position: POSITION_LEARNED", "position: POSITION_LEARNED"), "max_positions=100");
}

TEST(Slices, KeepMultiplesOfEightWhereTheWholeIsOne) {
  const ModelSpec model = model_of("layers: 1 width: 96 heads: 6 kv_heads: 2 ffn_width: 256 vocab: 1001");
  const Slices middle = slices_of(model, {1, 3});
  EXPECT_EQ(middle.ffn, (Range{88, 176}));
  EXPECT_EQ(slices_of(model, {2, 3}).ffn, (Range{176, 256}));
  EXPECT_EQ(middle.vocab, (Range{334, 668}));
  EXPECT_EQ(middle.kv_heads, (Range{0, 2}));
}

TEST(InitialWeights, HaveTheirSpreadAndDependOnlyOnTheGlobalIndex) {
  std::map<std::string, std::vector<float>> drawn;
  for (const LogicalTensor& tensor : logical_tensors(model_of("layers: 8 width: 128 vocab: 9"))) {
    std::vector<float>& values = drawn[tensor.name] = std::vector<float>(tensor.whole().size());
    draw_initial_weights(tensor, tensor.whole(), 3, values);
    if (tensor.name != "layers.1.q.weight") continue;
    std::vector<float> part(4);
    draw_initial_weights(tensor, {{5, 7}, {10, 12}}, 3, part);
    EXPECT_EQ(part, (std::vector{values[650], values[651], values[778], values[779]}));
    draw_initial_weights(tensor, {{5, 7}, {10, 12}}, 4, part);
    EXPECT_NE(part.front(), values[650]);
  }
  const auto spread = [&](const std::string& name) {
    const std::vector<float>& x = drawn.at(name);
    return std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / static_cast<double>(x.size()));
  };
  EXPECT_NEAR(spread("layers.1.q.weight"), 0.02, 0.0005);
  EXPECT_NEAR(spread("layers.1.down.weight"), 0.005, 0.0001);
  EXPECT_NE(drawn.at("layers.1.q.weight"), drawn.at("layers.1.k.weight"));
  EXPECT_THAT(drawn.at("final_norm.weight"), testing::Each(1));
}

}  // namespace
}  // namespace kerf::test

#include "model/sizing.h"

#include <algorithm>
#include <cmath>

#include "model/sizing_notes.h"
#include "model/slices.h"
#include "model/stage.h"
#include "proto/fields.h"
#include "tests/support/configs.h"
#include "tests/support/files.h"
#include "tests/support/property.h"

namespace kerf::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

double error_of(const ModelSpec& model, double params) {
  return std::abs(static_cast<double>(count_parameters(model)) / params - 1);
}

// Tries every width that gives usual heads, at every depth that is not far beyond the aspect ratio.
bool some_shape_meets(proto::ModelConfig keys) {
  const auto params = static_cast<double>(keys.params());
  const int pinned_layers = keys.layers();
  keys.clear_params();
  for (int width = 8; width <= 262144; width += 8) {
    keys.set_width(width);
    const auto shape = [&](int layers) {
      keys.set_layers(layers);
      return size_model(keys);
    };
    try {
      if (!keys.has_head_dim() && shape(1).head_dim() % 8 != 0) continue;
      if (!keys.has_head_dim() && !keys.has_heads() && width % (16 * std::max(1, keys.kv_heads())) != 0)
        continue;
      const auto first = static_cast<double>(count_parameters(shape(1)));
      const double further = static_cast<double>(count_parameters(shape(2))) - first;
      if (first + std::max(0, pinned_layers - 1) * further > 1.05 * params) break;
      for (int layers = 1; layers <= 4096; ++layers) {
        if (pinned_layers > 0 && layers != pinned_layers) continue;
        if (pinned_layers == 0 && layers > 3 * width / keys.aspect_ratio() + 1) break;
        if (std::abs((first + (layers - 1) * further) / params - 1) <= 0.05) return true;
      }
    } catch (const InputError&) {
      continue;  // these heads do not fit this width
    }
  }
  return false;
}

TEST(Sizing, MeetsBothCountsOfAModelWithExperts) {
  for (const auto& [total, active] : {std::pair{4e8, 1e8}, {7e9, 1.3e9}, {3e10, 3e9}, {6.7e11, 3.7e10}}) {
    for (const char* keys :
         {"", "experts: 128 experts_per_token: 4",
          "preset: PRESET_DEEPSEEK dense_layers: 1 experts_per_token: 8 expert_groups: 2"}) {
      const ParameterCounts counts = parameter_counts(
          model_of(fmt::format("vocab: 32000 params: {:.0f} active_params: {:.0f} {}", total, active, keys)));
      EXPECT_NEAR(static_cast<double>(counts.total) / total, 1, 0.05) << total << keys;
      EXPECT_NEAR(static_cast<double>(counts.active) / active, 1, 0.05) << total << keys;
    }
  }
  EXPECT_THAT([] { model_of("vocab: 99 params: 1000000 active_params: 2000000"); },
              RefusedWith("must be less than"));
  EXPECT_THAT([] { model_of("vocab: 99 active_params: 2000000"); }, RefusedWith("set model.experts"));
}

// Mistral AI gives 46.7B and 12.9B.
TEST(Sizing, CountsMixtralAsItsMakersDo) {
  const ParameterCounts counts = parameter_counts(
      model_of("preset: PRESET_MIXTRAL layers: 32 width: 4096 kv_heads: 8 expert_width: 14336 vocab: 32000"));
  EXPECT_NEAR(static_cast<double>(counts.total), 46.7e9, 0.05e9);
  EXPECT_NEAR(static_cast<double>(counts.active), 12.9e9, 0.05e9);
}

TEST(Sizing, IsWithinFivePercentWhereverAShapeIs) {
  EXPECT_TRUE(holds(
      [] {
        const double params = std::pow(10, pick(500, 1200) / 100.0);
        const std::string text =
            fmt::format("max_positions: 512 params: {:.0f} aspect_ratio: {} vocab: {} preset: {} {}", params,
                        8 << pick(0, 6), *rc::gen::element(257, 32000, 50257, 256000),
                        *rc::gen::element("PRESET_LLAMA", "PRESET_GPT2", "PRESET_GEMMA3", "PRESET_FALCON",
                                          "PRESET_DEEPSEEK"),
                        *rc::gen::element("", "", "layers: 12", "heads: 12", "head_dim: 80",
                                          "ffn_width: 1000", "latent: false kv_heads: 8"));
        const auto keys = from_text<proto::ModelConfig>(text);
        RC_LOG() << text;
        RC_ASSERT(error_of(size_model(keys), params) <= 0.05 || !some_shape_meets(keys));
      },
      150));
}

TEST(Sizing, KeepsItsShapeAndSaysSoWhereEmbeddingsTakeTheBudget) {
  for (const char* params : {"1000000", "3000000", "10000000", "20000000"}) {
    const auto keys =
        from_text<proto::ModelConfig>(fmt::format("max_positions: 512 vocab: 49152 params: {}", params));
    const ModelSpec model = size_model(keys);
    EXPECT_GE(model.width(), 16 * model.layers()) << params;
    EXPECT_THAT(model.head_dim(), testing::AnyOf(16, 32, 64)) << params;
    EXPECT_THAT(
        sizing_notes(keys, model),
        testing::Contains(testing::ContainsRegex("the embeddings take 9.% of the budget.*tie_embeddings")));
  }
}

TEST(Sizing, GivesLargeModelsTheRatioInShapesThatSliceEightWays) {
  EXPECT_TRUE(holds(
      [] {
        const double params = std::pow(10, pick(900, 1200) / 100.0);
        const int ratio = 8 << pick(0, 6);
        const ModelSpec model =
            model_of(fmt::format("params: {:.0f} aspect_ratio: {} vocab: 32000 preset: {}", params, ratio,
                                 *rc::gen::element("PRESET_LLAMA", "PRESET_GPT2")));
        RC_LOG() << proto::one_line(model);
        RC_ASSERT(error_of(model, params) <= 0.05);
        const auto [less, more] = std::minmax({model.width(), ratio * model.layers()});
        RC_ASSERT(2 * more <= 3 * less);
        RC_ASSERT(model.heads() * model.head_dim() == model.width() && model.head_dim() % 64 == 0);
        if (model.width() < 4096 || model.layers() < 10) return;  // few layers leave the count no other way
        RC_ASSERT(model.heads() % 8 == 0);
        RC_ASSERT(slices_of(model, {0, 8}).ffn.size() % 64 == 0);
      },
      60));
}

TEST(Sizing, KeepsAFamilysProportionsAtAnotherRatio) {
  const auto keys = from_text<proto::ModelConfig>(
      "layers: 80 width: 8192 heads: 64 kv_heads: 8 ffn_width: 28672 vocab: 128256 max_positions: 64");
  for (const double ratio : {32, 256}) {
    const ModelSpec model = size_model_at(keys, ratio);
    EXPECT_LE(error_of(model, 70.55e9), 0.05);
    EXPECT_NEAR(model.width() / ratio / model.layers(), 1, 0.3);
    EXPECT_EQ(std::pair(model.kv_heads(), model.head_dim()), std::pair(8, 128));
    EXPECT_NEAR(1.0 * model.ffn_width() / model.width(), 3.5, 0.05);
  }
}

TEST(Sizing, NotesWhatIsUnusualForTheSize) {
  const auto notes = [](const std::string& text) {
    const auto keys = from_text<proto::ModelConfig>("max_positions: 64 " + text);
    return sizing_notes(keys, size_model(keys));
  };
  for (const char* usual :
       {"params: 7000000000 vocab: 32000", "params: 8700000000 vocab: 32000",
        "layers: 12 width: 768 vocab: 50257", "params: 900000 aspect_ratio: 32 vocab: 257"})
    EXPECT_THAT(notes(usual), ElementsAre()) << usual;
  for (const auto& [keys, words] : std::vector<std::pair<std::string, std::string>>{
           {"params: 7000000000 aspect_ratio: 32 vocab: 32000", "unusually deep, as 100 to 200"},
           {"layers: 2 width: 1024 vocab: 32000", "is 512: unusually wide"},
           {"layers: 2 width: 64 ffn_width: 4096 vocab: 9", "ffn_width / width is 64"},
           {"layers: 2 width: 64 heads: 8 head_dim: 128 vocab: 9", "heads x head_dim / width is 16"},
           {"params: 1300000000 vocab: 257", "a vocabulary of 257"},
           {"params: 1000000 layers: 2 width: 64 vocab: 9", "model.params asks for 1.00M"},
           {"aspect_ratio: 8 layers: 2 width: 64 vocab: 9", "asks for 8, but the other keys lead to 32"}})
    EXPECT_THAT(notes(keys), ElementsAre(HasSubstr(words))) << keys;
}

TEST(Sizing, CountsPublishedModels) {
  EXPECT_EQ(count_parameters(model_of("layers: 32 width: 4096 vocab: 32000")), 6'738'415'616) << "Llama 2 7B";
  EXPECT_EQ(
      count_parameters(model_of("layers: 16 width: 2048 heads: 32 kv_heads: 8 ffn_width: 8192 vocab: 128256 "
                                "tie_embeddings: true")),
      1'235'814'400)
      << "Llama 3.2 1B";
}

TEST(Sizing, TakesAStrideThatOnlyLaterLayersUse) {
  const ModelSpec model =
      model_of("params: 1000000 vocab: 9 window: 8 stride: 4 pattern {window: 0} pattern {}");
  EXPECT_EQ(layer_of(model, 1).stride(), 4);
}

TEST(Sizing, MeetsACountAtAnAspectRatio) {
  for (const double params : {2e7, 1.24e8, 1.3e9, 7e10}) {
    for (const double ratio : {32, 128}) {
      const ModelSpec model =
          model_of(fmt::format("params: {:.0f} aspect_ratio: {} vocab: 32000", params, ratio));
      EXPECT_NEAR(static_cast<double>(count_parameters(model)) / params, 1, 0.05) << proto::one_line(model);
      EXPECT_NEAR(std::log2(model.width() / ratio / model.layers()), 0, 0.7) << proto::one_line(model);
      EXPECT_EQ(model.heads() * model.head_dim(), model.width());
    }
  }
}

TEST(Sizing, KeepsWhatIsGiven) {
  EXPECT_EQ(model_of("width: 512 aspect_ratio: 64 vocab: 9").layers(), 8);
  EXPECT_EQ(model_of("layers: 6 vocab: 9").width(), 768);
  EXPECT_EQ(model_of("params: 100000000 layers: 5 vocab: 9").layers(), 5);
  EXPECT_EQ(model_of("params: 100000000 heads: 14 kv_heads: 2 vocab: 9").width() % 28, 0);
  EXPECT_EQ(model_of("layers: 1 width: 128 kv_heads: 8 vocab: 9").heads(), 8);
  EXPECT_EQ(model_of("layers: 1 width: 100 vocab: 9").head_dim(), 20);
}

TEST(Sizing, RefusesShapesThatMakeNoModel) {
  EXPECT_THAT([] { model_of("vocab: 9"); }, RefusedWith("no size"));
  EXPECT_THAT([] { model_of("width: 64 heads: 5 vocab: 9"); }, RefusedWith("set model.head_dim"));
  EXPECT_THAT([] { model_of("width: 64 head_dim: 24 vocab: 9"); }, RefusedWith("set model.heads"));
  EXPECT_THAT([] { model_of("width: 64 heads: 4 kv_heads: 3 vocab: 9"); }, RefusedWith("kv_heads=3"));
  EXPECT_THAT([] { model_of("width: 60 heads: 4 vocab: 9"); }, RefusedWith("even model.head_dim"));
}

}  // namespace
}  // namespace kerf::test

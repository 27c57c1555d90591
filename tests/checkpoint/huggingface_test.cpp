#include "checkpoint/changed_models.h"
#include "checkpoint/export.h"
#include "checkpoint/huggingface_folder.h"
#include "checkpoint/safetensors.h"
#include "model/huggingface/config.h"
#include "model/stage.h"
#include "proto/fields.h"
#include "tests/support/configs.h"
#include "tests/support/runs.h"

namespace kerf::test {
namespace {

// Made by transformers, in bf16 and in several shards.
fs::path published() {
  return KERF_SOURCE_DIR "/tests/fixtures/llama/model";
}

fs::path fixture(const std::string& name) {
  return fs::path(KERF_SOURCE_DIR "/tests/fixtures/families") / name;
}

huggingface::Description describe(const std::string& type, const std::string& settings) {
  return huggingface::parse_config(fmt::format(R"({{"model_type": "{}", {}}})", type, settings));
}

ModelSpec parse(const std::string& type, const std::string& settings) {
  return describe(type, settings).model;
}

struct Case {
  std::string type;
  std::string settings;
  std::string outcome;
};

TEST(HuggingFaceConfig, TakesAbsentKeysAsTransformersDoes) {
  const auto defaults = nlohmann::json::parse(read_file(fixture("defaults.json")));
  ASSERT_EQ(defaults.size(), huggingface::families().size());
  for (nlohmann::json full : defaults) {
    full["first_k_dense_replace"] = 99;
    EXPECT_EQ(proto::one_line(parse(full.at("model_type"), R"("first_k_dense_replace": 99)")),
              proto::one_line(huggingface::parse_config(full.dump()).model));
  }
}

// The outcome is part of the model, in protobuf's text form.
TEST(HuggingFaceConfig, ReadsOldAndNewSpellings) {
  for (const auto& [type, settings, outcome] : std::vector<Case>{
           {"llama", R"("rope_theta": 70, "rope_scaling": null, "head_dim": null)", "head_dim: 128 "},
           {"llama", R"("rope_theta": 70, "rope_scaling": null)", "rope { base: 70 "},
           {"llama", R"("rope_theta": 70, "rope_parameters": {"rope_theta": 90})", "rope { base: 90 "},
           {"llama", R"("rope_scaling": {"type": "linear", "factor": 2})", "LINEAR factor: 2 "},
           {"llama", R"("rope_scaling": {"type": "yarn", "factor": 2})", "original_positions: 2048 "},
           {"llama",
            R"("rope_scaling": {"type": "yarn", "factor": null, "original_max_position_embeddings": 512})",
            "factor: 4 "},
           {"llama", R"("attention_dropout": 0.25)", "attention_dropout: 0.25 branch_dropout: 0"},
           {"mistral", R"("sliding_window": null)", "window: 0 "},
           {"mistral", R"("num_key_value_heads": null)", "kv_heads: 32 "},
           {"mistral", R"("num_hidden_layers": 2, "layer_types": ["full_attention", "sliding_attention"])",
            "pattern { window: 0 } pattern { } "},
           {"qwen2", R"("sliding_window": 7, "max_window_layers": 0)", "window: 0 "},
           {"qwen2", R"("use_sliding_window": true)",
            "pattern { repeat: 28 window: 0 } pattern { repeat: 4 } "},
           {"gemma2", R"("attn_logit_softcapping": null)", "attention_cap: 0 "},
           {"gemma3_text", R"("sliding_window_pattern": 3)", "pattern { repeat: 2 } pattern { window: 0 "},
           {"gemma3_text", R"("rope_local_base_freq": 70)", "rope { base: 70 "},
           {"gpt2", R"("hidden_size": 24, "resid_pdrop": 0.5)", "width: 24 heads: 12 "},
           {"gpt2", R"("resid_pdrop": 0.5, "attn_pdrop": 0.25)",
            "embedding_dropout: 0.1 attention_dropout: 0.25 branch_dropout: 0.5"},
           {"gpt_neox", R"("rotary_pct": 0.5, "rotary_emb_base": 70)", "rope { base: 70 dims: 48 "},
           {"gpt_neox", R"("rotary_pct": 0)", "position: POSITION_NONE "},
           {"gpt_neox", R"("hidden_dropout": 0.5)",
            "embedding_dropout: 0.5 attention_dropout: 0 branch_dropout: 0.5"},
           {"bloom", R"("n_embed": 48, "num_attention_heads": 3)", "width: 48 heads: 3 "},
           {"gemma", R"("hidden_act": "gelu")", "ACTIVATION_GEGLU_TANH"},
           {"gemma3", R"("text_config": {"hidden_size": 64}, "vision_config": {})", "width: 64 "},
           {"falcon", R"("num_kv_heads": 71)", "kv_heads: 1 "}}) {
    EXPECT_THAT(proto::one_line(parse(type, settings)), testing::HasSubstr(outcome)) << settings;
  }
  EXPECT_THAT(describe("llama", R"("eos_token_id": [5, 6])").tokenizer.eos_ids(), testing::ElementsAre(5, 6));
}

TEST(HuggingFaceConfig, RefusesByNameWhatWouldChangeTheFunction) {
  for (const Case& bad : std::vector<Case>{
           {"jamba", R"("num_experts": 8)", R"(model_type is "jamba")"},
           {"mixtral", R"("router_jitter_noise": 0.1)", "router_jitter_noise"},
           {"mixtral", R"("num_experts_per_tok": 9)", "more than model.experts=8"},

           {"gpt_oss", R"("swiglu_limit": 10)", "swiglu_limit"},
           {"olmoe", R"("clip_qkv": 8)", "clip_qkv"},
           {"qwen3_moe", R"("decoder_sparse_step": 0)", "decoder_sparse_step"},
           {"llava", R"("vision_config": {})", "vision_config"},

           {"phi3", R"("rope_scaling": {"type": "linear", "factor": 2})", "only default and longrope"},
           {"phi3", R"("rope_scaling": {"type": "su", "short_factor": [1], "long_factor": [2]})",
            "each of the 48 pairs"},
           {"smollm3", R"("no_rope_layers": [1, 0])", "no_rope_layers"},
           {"olmo3", R"("rope_theta": 10000)", "transformers 4 and 5 disagree"},
           {"llama", R"("hidden_act": "mish")", R"(hidden_act is "mish")"},
           {"gpt2", R"("activation_function": "sigmoid")", "activation_function"},
           {"llama", R"("rope_scaling": {"type": "dynamic", "factor": 2})",
            R"(rope_scaling.type is "dynamic")"},
           {"qwen3", R"("rope_parameters": {"rope_type": "longrope"})", "short_factor cannot be null"},
           {"llama", R"("rope_parameters": {"rope_type": "llama3"})",
            "rope_parameters.factor cannot be null"},
           {"llama", R"("rope_parameters": {"full_attention": {}})", "rope_parameters.full_attention"},
           {"gemma3_text", R"("rope_parameters": {"rope_theta": 5})", "rope_parameters.rope_theta"},
           {"llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},

           {"llama", R"("is_causal": false)", "is_causal"},
           {"gemma2", R"("use_bidirectional_attention": true)", "use_bidirectional_attention"},
           {"gemma2", R"("sliding_window": null)", "sliding_window is null"},
           {"gemma2", R"("layer_types": ["full_attention"])", "each of the 26 layers"},
           {"qwen2", R"("num_hidden_layers": 1, "layer_types": ["chunked_attention"])", "chunked_attention"},
           {"qwen2", R"("num_hidden_layers": 1, "layer_types": ["sliding_attention"])", "use_sliding_window"},
           {"cohere2", R"("sliding_window_pattern": 0)", "sliding_window_pattern"},
           {"deepseek_v3", R"("scoring_func": "softmax")", "scoring_func"},
           {"deepseek_v3", R"("moe_layer_freq": 2)", "moe_layer_freq"},
           {"gpt2", R"("add_cross_attention": true)", "add_cross_attention"},
           {"gpt2", R"("pruned_heads": {"0": [1]})", "pruned_heads"},
           {"opt", R"("layerdrop": 0.1)", "layerdrop"},
           {"bloom", R"("slow_but_exact": true, "pretraining_tp": 2)", "slow_but_exact"},
           {"falcon", R"("alibi": true)", "alibi"},
           {"falcon", R"("num_ln_in_parallel_attn": 2)", "num_ln_in_parallel_attn"},
           {"llama", R"("vocab_size": "many")", "vocab_size cannot be"},
           {"llama", R"("num_attention_heads": 0)", "num_attention_heads is 0"},
           {"llama", ",", "not JSON"}}) {
    EXPECT_THAT([&] { parse(bad.type, bad.settings); }, RefusedWith(bad.outcome));
  }
}

ModelSpec small(const std::string& switches) {
  return model_of("layers: 7 width: 96 vocab: 50 " + switches);
}

TEST(HuggingFaceExport, HoldsEachFamilysPresetWithItsDropout) {
  for (int preset = proto::Preset_MIN; preset <= proto::Preset_MAX; ++preset) {
    if (preset >= proto::PRESET_VANILLA && preset <= proto::PRESET_PALM) continue;
    const ModelSpec model = small(fmt::format("preset: {} attention_dropout: 0.25", preset));
    const huggingface::Family& family = huggingface::family_for(model);
    const std::string config = huggingface::write_config({&family, model, {}}, DType::float32);
    EXPECT_EQ(family.preset, preset);
    EXPECT_EQ(huggingface::parse_config(config).model.attention_dropout(), 0.25) << family.model_type;
  }
}

TEST(HuggingFaceExport, TakesAnyFamilyThatFits) {
  for (const auto& [switches, type] : std::map<std::string, std::string>{
           {"window: 8", "mistral"},
           {"heads: 5 head_dim: 8", "mistral"},
           {"pattern {window: 8} pattern {}", "ministral"},
           {"qkv_bias: true", "qwen2"},
           {"latent: true", "deepseek_v3"},
           {"rope {fraction: 0.5}", "phi3"},
           {"logit_scale: 2", "granite"},
           {"experts: 4", "mixtral"},
           {"experts: 4 qk_norm: QK_NORM_HEAD dense_layers: 2", "qwen3_moe"},
           {"preset: PRESET_DEEPSEEK ffn_bias: true", "deepseek_v2"},
           {"preset: PRESET_GPT_NEOX kv_heads: 1 rope {fraction: 1}", "falcon"},
           {"preset: PRESET_GPT_NEOX heads: 1 head_dim: 96 rope {dims: 58}", "gpt_neox"},
           {"preset: PRESET_VANILLA position: POSITION_LEARNED position_offset: 2 scale_embedding: false",
            "opt"}}) {
    EXPECT_EQ(huggingface::family_for(small(switches)).model_type, type) << switches;
  }
}

TEST(HuggingFaceExport, NamesTheSwitchInTheWay) {
  for (const auto& [switches, words] : std::map<std::string, std::string>{
           {"norm: NORM_SCALE", "model.norm=scale is in the way, as llama would have rms"},
           {"activation: ACTIVATION_SELU", "model.activation=selu"},
           {"position: POSITION_SHAW", "model.position=shaw"},
           {"preset: PRESET_MISTRAL stride: 4", "model.stride=4"},
           {"rope {fraction: 0.5} qk_norm: QK_NORM_HEAD", "is in the way, as llama"},
           {"preset: PRESET_GEMMA2 score_scale: 0.3", "model.score_scale=0.3"},
           {"preset: PRESET_GEMMA3 attention_cap: 5", "model.attention_cap=5"},
           {"preset: PRESET_GEMMA3 heads: 5 head_dim: 8", "model.heads=5 does not divide"},
           {"preset: PRESET_DEEPSEEK latent_eps: 0.5", "model.latent_eps=0.5"},
           {"preset: PRESET_BLOOM ffn_width: 100", "model.ffn_width=100"},
           {"preset: PRESET_VANILLA", "model.position=sinusoidal is in the way, as opt"},
           {"preset: PRESET_T5", "is in the way"},
           {"preset: PRESET_PALM", "is in the way"}}) {
    EXPECT_THAT(huggingface::export_obstacle(small(switches)), testing::Optional(testing::HasSubstr(words)));
  }
}

TEST(HuggingFaceFolder, ExportsTheTensorsThatItLoaded) {
  const Scratch scratch;
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    const std::string out = scratch / std::string(name_of(dtype));
    export_to_huggingface(open_model(published()), out, {dtype});
    EXPECT_EQ(read_tensors(out), read_tensors(published()));
    EXPECT_EQ(SafetensorsReader(out + "/model.safetensors").entries().at("lm_head.weight").dtype,
              dtype == DType::float32 ? "F32" : "BF16");
    EXPECT_THAT([&] { export_to_huggingface(open_model(published()), out, {dtype}); },
                RefusedWith("already exists"));
  }
}

TEST(HuggingFaceFolder, MustMatchItsConfig) {
  const Scratch scratch;
  export_to_huggingface(open_model(published()), scratch.path(), {DType::float32});
  const std::string config = read_file(scratch / "config.json");
  const auto with = [&](const std::string& key, const nlohmann::json& value) {
    auto changed = nlohmann::json::parse(config);
    changed[key] = value;
    scratch.write("config.json", changed.dump());
    return [&] { open_model(scratch.path()); };
  };
  EXPECT_THAT(with("num_hidden_layers", 3), RefusedWith("lacks the tensor model.layers.2."));
  EXPECT_THAT(with("num_hidden_layers", 1), RefusedWith("has the tensor model.layers.1."));
  EXPECT_THAT(with("vocab_size", 30),
              RefusedWith("has the shape [31, 16], but config.json implies [30, 16]"));
  EXPECT_THAT(with("tie_word_embeddings", true), RefusedWith("has the tensor lm_head.weight"));
  fs::resize_file(scratch / "model.safetensors", fs::file_size(scratch / "model.safetensors") - 1);
  EXPECT_THAT(with("vocab_size", 31), RefusedWith("cut short"));
  scratch.write("model.safetensors", "version https://git-lfs.github.com/spec/v1");
  EXPECT_THAT(with("vocab_size", 31), RefusedWith("this is a Git LFS pointer"));
  scratch.write("model.safetensors", "<html>Not found</html>");
  EXPECT_THAT(with("vocab_size", 31), RefusedWith("not a safetensors file"));
}

TEST(HuggingFaceFolder, RefusesFilesThatAreTooDeepOrTooLarge) {
  const Scratch scratch;
  export_to_huggingface(open_model(published()), scratch.path(), {DType::float32, 1900});
  const auto opening = [&] { open_model(scratch.path()); };
  const std::string deep = R"({"a":)" + std::string(100'000, '[') + std::string(100'000, ']') + "}";
  const std::array length{uint64_t{deep.size()}};
  scratch.write("model.safetensors", std::string(reinterpret_cast<const char*>(length.data()), 8) + deep);
  EXPECT_THAT(opening, RefusedWith("has a broken header: on line 1, it nests more than 64"));
  fs::remove(scratch / "model.safetensors");
  for (const std::string name : {"model.safetensors.index.json", "config.json"}) {
    fs::resize_file(scratch.write(name, deep), 128 << 20);
    EXPECT_THAT(opening, RefusedWith(name + " is too large"));
    scratch.write(name, deep);
    EXPECT_THAT(opening, RefusedWith(name + ": on line 1, it nests more than 64"));
  }
}

TEST(HuggingFaceFolder, IsCutIntoShardsWhenLarge) {
  const Scratch scratch;
  export_to_huggingface(open_model(published()), scratch.path(), {DType::float32, 1900});
  EXPECT_EQ(read_tensors(scratch.path()), read_tensors(published()));
  const auto index = nlohmann::json::parse(read_file(scratch / "model.safetensors.index.json"));
  EXPECT_EQ(index.at("metadata").at("total_size"), 4 * count_parameters(open_model(published())->model()));
  for (const auto& [name, shard] : index.at("weight_map").items()) {
    const SafetensorsReader file(scratch / shard);
    int64_t bytes = 0;
    for (const auto& [other, entry] : file.entries()) bytes += entry.bytes.size();
    EXPECT_TRUE(bytes <= 1900 || bytes == file.entries().at(name).bytes.size()) << shard;
  }
}

// A fixture as a download cache has it, with links to the files. Each tensor is stored under all the names
// that `rename` gives it.
void republish(const Scratch& scratch, const std::string& name,
               const std::function<Words(const std::string&)>& rename) {
  const SafetensorsReader file(fixture(name) / "model.safetensors");
  std::vector<SafetensorsWriter::Entry> entries;
  std::vector<float> values;
  for (const auto& [old, entry] : file.entries()) {
    const Slice slice = LogicalTensor{old, entry.shape}.whole();
    for (const std::string& fresh : rename(old)) {
      entries.push_back({fresh, entry.shape});
      values.resize(values.size() + slice.size());
      file.read(old, slice, std::span(values).last(slice.size()));
    }
  }
  SafetensorsWriter writer(scratch / "blob", entries, DType::float32);
  writer.append(values);
  writer.commit();
  fs::create_symlink("blob", scratch / "model.safetensors");
  fs::create_symlink(fixture(name) / "config.json", scratch / "config.json");
}

TEST(HuggingFaceFolder, MayLackPrefixesAndHaveStrayTensors) {
  using Renamed = std::map<std::string, Words>;  // after each name has lost its first part
  for (const auto& [name, renamed] : std::map<std::string, Renamed>{
           {"gpt2",
            {{"wte.weight", {"wte.weight", "lm_head.weight", "h.0.attn.bias", "h.0.attn.masked_bias"}}}},
           {"opt", {{"decoder.embed_tokens.weight", {"lm_head.weight"}}}},
           {"bloom", {}},
           {"gpt_neox",
            {{"weight",
              {"lm_head.weight", "gpt_neox.layers.0.attention.bias",
               "gpt_neox.layers.0.attention.rotary_emb.inv_freq"}}}}}) {
    const Scratch scratch;
    republish(scratch, name, [&others = renamed](const std::string& old) {
      const std::string bare = old.substr(old.find('.') + 1);
      return others.contains(bare) ? others.at(bare) : Words{bare};
    });
    EXPECT_EQ(read_tensors(scratch.path()), read_tensors(fixture(name))) << name;
  }
}

TEST(HuggingFaceFolder, MayHaveItsExpertsStacked) {
  EXPECT_EQ(read_tensors(KERF_SOURCE_DIR "/tests/fixtures/stacked_experts"),
            read_tensors(fixture("mixtral")));
}

TEST(HuggingFaceFolder, MayHaveLayersThatPredictFurtherTokens) {
  const Scratch scratch;
  republish(scratch, "deepseek_v3-experts", [](const std::string& old) {
    return old.starts_with("model.layers.1.") ? Words{old, replaced(old, "layers.1.", "layers.2.")}
                                              : Words{old};
  });
  EXPECT_EQ(read_tensors(scratch.path()), read_tensors(fixture("deepseek_v3-experts")));
}

TEST(HuggingFaceFolder, IsRefusedIfItsConfigSaysQuantizedThoughThatAloneGivesAShape) {
  for (const std::string type : {"gpt_oss", "gemma3", "llama"}) {
    const Scratch scratch;
    const fs::path config =
        scratch.write("config.json",
                      R"({"quantization_config": {"quant_method": "mxfp4"}, "model_type": ")" + type + "\"}");
    EXPECT_THAT([&] { open_model(scratch.path()); }, RefusedWith("quantization_config (mxfp4)")) << type;
    EXPECT_GT(open_huggingface_config(config)->model().layers(), 0);
  }
}

TEST(HuggingFaceExport, NamesWhatKeepsASparseModelFromTheNearestSparseFamily) {
  ModelSpec model = describe("mixtral", R"("num_hidden_layers": 1)").model;
  model.set_preset(proto::PRESET_LLAMA);
  model.set_routed_scale(2);
  EXPECT_THAT(huggingface::export_obstacle(model), testing::Optional(testing::HasSubstr("routed_scale=2")));
}

TEST(HuggingFaceFolder, IsRefusedForAQuantizedTensor) {
  const Scratch scratch;
  republish(scratch, "mixtral", [](const std::string& old) {
    return old.ends_with("w1.weight") ? Words{old, old + "_scale_inv"} : Words{old};
  });
  EXPECT_THAT([&] { open_model(scratch.path()); }, RefusedWith("quantized"));
}

TEST(HuggingFaceFolder, GivesTheTextModelOfAMultimodalGemma) {
  for (const std::string prefix : {"language_model.model.", "model.language_model."}) {
    const Scratch scratch;
    republish(scratch, "gemma3_text", [&](const std::string& old) {
      const std::string bare = old.substr(old.find('.') + 1);
      return Words{prefix + bare, "vision_tower." + bare, "model.multi_modal_projector." + bare};
    });
    const auto text = nlohmann::json::parse(read_file(scratch / "config.json"));
    fs::remove(scratch / "config.json");
    const nlohmann::json whole{{"model_type", "gemma3"},
                               {"text_config", text},
                               {"vision_config", {{"hidden_size", 8}}},
                               {"eos_token_id", {3, 4}}};
    scratch.write("config.json", whole.dump());
    EXPECT_EQ(read_tensors(scratch.path()), read_tensors(fixture("gemma3_text")));
    EXPECT_THAT(open_model(scratch.path())->tokenizer().eos_ids(), testing::ElementsAre(3, 4));
  }
}

TEST(PooledHeads, AreTheMeansOfNeighboursInAnyBox) {
  const auto pooled = pool_kv_heads(open_model(fixture("falcon-serial")), 2);  // from four, of four rows each
  const std::vector<double> source = read_tensors(fixture("falcon-serial")).at("layers.1.v.weight");
  std::vector<float> got(4);
  pooled->read(State::weight, {{"layers.1.v.weight", {8, 16}}, {{3, 5}, {6, 8}}}, got);
  const auto mean = [&](size_t row, size_t col) {
    return (source[row * 16 + col] + source[(row + 4) * 16 + col]) / 2;
  };
  EXPECT_THAT(got, testing::ElementsAre(mean(3, 6), mean(3, 7), mean(8, 6), mean(8, 7)));
}

TEST(Safetensors, ReadsABoxOfFloat16) {
  const std::string header = R"({"x":{"dtype":"F16","shape":[2,2],"data_offsets":[0,8]}})";
  const Scratch scratch;
  const SafetensorsReader file(scratch.write("x", static_cast<char>(header.size()) + std::string(7, '\0') +
                                                      header + std::string("\0\x3c\0\x40\0\x42\0\xc4", 8)));
  std::vector<float> column(2);
  file.read("x", {{0, 2}, {1, 2}}, column);
  EXPECT_EQ(column, (std::vector<float>{2, -4}));
}

}  // namespace
}  // namespace kerf::test

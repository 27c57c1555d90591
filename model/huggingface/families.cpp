#include "model/huggingface/families.h"

#include "model/huggingface/translations.h"

namespace kerf::huggingface {
namespace {

// clang-format off
// Llama's names, under a family's own.
Naming like_llama(std::vector<Name> names = {}, bool gain_minus_one = false) {
  names.insert(names.end(), {
      {"embedding", "embed_tokens"}, {"final_norm", "norm"}, {"head", "lm_head"},
      {"attention_norm", "input_layernorm"}, {"ffn_norm", "post_attention_layernorm"},
      {"q", "self_attn.q_proj"}, {"k", "self_attn.k_proj"}, {"v", "self_attn.v_proj"},
      {"q_norm", "self_attn.q_norm"}, {"k_norm", "self_attn.k_norm"}, {"attention_out", "self_attn.o_proj"},
      {"gate", "mlp.gate_proj"}, {"up", "mlp.up_proj"}, {"down", "mlp.down_proj"},
      {"router", "mlp.gate"}, {"experts.gate", "mlp.experts.{}.gate_proj"}, {"experts.up", "mlp.experts.{}.up_proj"},
      {"experts.down", "mlp.experts.{}.down_proj"}, {"stacked.gate.weight", "mlp.experts.gate_up_proj"},
      {"stacked.up.weight", "mlp.experts.gate_up_proj"}, {"stacked.down.weight", "mlp.experts.down_proj"}});
  return {"model.", "layers", std::move(names), gain_minus_one};
}

Naming like_bloom(std::vector<Name> names) {
  names.insert(names.end(), {
      {"embedding", "word_embeddings"}, {"final_norm", "ln_f"}, {"head", "lm_head"},
      {"attention_norm", "input_layernorm"}, {"ffn_norm", "post_attention_layernorm"},
      {"q", "self_attention.query_key_value"}, {"k", "self_attention.query_key_value"},
      {"v", "self_attention.query_key_value"}, {"attention_out", "self_attention.dense"},
      {"up", "mlp.dense_h_to_4h"}, {"down", "mlp.dense_4h_to_h"}});
  return {"transformer.", "h", std::move(names)};
}

bool has_q_rank(const ModelSpec& model) { return model.q_rank() > 0; }
bool is_parallel_with_two_norms(const ModelSpec& model) { return !model.shared_norm(); }

std::vector<Family> make_families() {
  const std::vector<Name> output_norms{
      {"attention_output_norm", "post_attention_layernorm"}, {"ffn_norm", "pre_feedforward_layernorm"},
      {"ffn_output_norm", "post_feedforward_layernorm"}};
  const Naming deepseek = like_llama({
      {"q_down", "self_attn.q_a_proj"}, {"q_down_norm", "self_attn.q_a_layernorm"},
      {"q", "self_attn.q_b_proj", has_q_rank},
      {"kv_down", "self_attn.kv_a_proj_with_mqa"}, {"kv_down_norm", "self_attn.kv_a_layernorm"},
      {"k", "self_attn.kv_b_proj"}, {"v", "self_attn.kv_b_proj"},
      {"choice.bias", "mlp.gate.e_score_correction_bias"}, {"shared_gate", "mlp.shared_experts.gate_proj"},
      {"shared_up", "mlp.shared_experts.up_proj"}, {"shared_down", "mlp.shared_experts.down_proj"}});
  Naming gpt_oss = like_llama({
      {"sinks.weight", "self_attn.sinks"}, {"router", "mlp.router"}, {"stacked.gate.bias", "mlp.experts.gate_up_proj_bias"},
      {"stacked.up.bias", "mlp.experts.gate_up_proj_bias"}, {"stacked.down.bias", "mlp.experts.down_proj_bias"}});
  gpt_oss.transposes_experts = true;
  const std::vector<std::pair<const char*, const char*>> gpt_aliases{
      {"hidden_size", "n_embd"}, {"num_hidden_layers", "n_layer"}, {"num_attention_heads", "n_head"},
      {"max_position_embeddings", "n_positions"}};
  constexpr std::string_view kMistralDefaults = R"({
      "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": null, "hidden_act": "silu",
      "max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "tie_word_embeddings": false,
      "attention_dropout": 0, "sliding_window": 4096})";
  const std::vector<Name> gpt2_names{
      {"embedding", "wte"}, {"positions", "wpe"}, {"final_norm", "ln_f"}, {"head", "lm_head"},
      {"attention_norm", "ln_1"}, {"ffn_norm", "ln_2"},
      {"q", "attn.c_attn"}, {"k", "attn.c_attn"}, {"v", "attn.c_attn"}, {"attention_out", "attn.c_proj"},
      {"up", "mlp.c_fc"}, {"down", "mlp.c_proj"}};
  Naming phi3 = like_llama({
      {"q", "self_attn.qkv_proj"}, {"k", "self_attn.qkv_proj"}, {"v", "self_attn.qkv_proj"},
      {"gate", "mlp.gate_up_proj"}, {"up", "mlp.gate_up_proj"}});
  phi3.interleaves = false;
  constexpr bool kGainMinusOne = true;
  constexpr bool kHeadsDivideWidth = true;

  return {
    {proto::PRESET_LLAMA, "llama", "LlamaForCausalLM", R"({
      "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": null, "head_dim": null, "hidden_act": "silu",
      "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "tie_word_embeddings": false,
      "attention_dropout": 0, "attention_bias": false, "mlp_bias": false})",
     {kWholeRope}, like_llama(), kHeadsDivideWidth},

    {proto::PRESET_MISTRAL, "mistral", "MistralForCausalLM", kMistralDefaults,
     {kMistralWindow, kWholeRope}, like_llama()},
    {proto::PRESET_MISTRAL, "ministral", "MinistralForCausalLM", kMistralDefaults,
     {kMinistralWindows, kWholeRope}, like_llama()},

    {proto::PRESET_QWEN2, "qwen2", "Qwen2ForCausalLM", R"({
      "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": null, "hidden_act": "silu",
      "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "tie_word_embeddings": false,
      "attention_dropout": 0, "sliding_window": 4096, "max_window_layers": 28})",
     {kQwenWindows, kWholeRope}, like_llama(), !kHeadsDivideWidth, {}, "Qwen2Tokenizer"},

    {proto::PRESET_QWEN3, "qwen3", "Qwen3ForCausalLM", R"({
      "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128, "hidden_act": "silu",
      "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "tie_word_embeddings": false,
      "attention_dropout": 0, "attention_bias": false, "sliding_window": 4096, "max_window_layers": 28})",
     {kQwenWindows, kWholeRope}, like_llama()},

    {proto::PRESET_GEMMA2, "gemma2", "Gemma2ForCausalLM", R"({
      "vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
      "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
      "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 8192, "rms_norm_eps": 1e-6,
      "tie_word_embeddings": true, "attention_dropout": 0, "attention_bias": false, "sliding_window": 4096,
      "query_pre_attn_scalar": 256, "final_logit_softcapping": 30, "attn_logit_softcapping": 50})",
     {kAlternateWindows, kWholeRope, kGemmaScores}, like_llama(output_norms, kGainMinusOne), kHeadsDivideWidth},

    // It has the key attn_logit_softcapping, but transformers does not apply it.
    {proto::PRESET_GEMMA3, "gemma3_text", "Gemma3ForCausalLM", R"({
      "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
      "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
      "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 131072, "rms_norm_eps": 1e-6,
      "tie_word_embeddings": true, "attention_dropout": 0, "attention_bias": false, "sliding_window": 4096,
      "sliding_window_pattern": 6, "query_pre_attn_scalar": 256, "final_logit_softcapping": null,
      "rope_theta": 1e6, "rope_local_base_freq": 1e4})",
     {kPeriodicWindows, kGemma3Rope, kGemmaScores}, like_llama(output_norms, kGainMinusOne), kHeadsDivideWidth},

    {proto::PRESET_OLMO2, "olmo2", "Olmo2ForCausalLM", R"({
      "vocab_size": 50304, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": null, "head_dim": null, "hidden_act": "silu",
      "max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "tie_word_embeddings": false,
      "attention_dropout": 0, "attention_bias": false})",
     {kWholeRope}, like_llama(output_norms)},

    {proto::PRESET_COHERE2, "cohere2", "Cohere2ForCausalLM", R"({
      "vocab_size": 256000, "hidden_size": 8192, "intermediate_size": 22528, "num_hidden_layers": 40,
      "num_attention_heads": 64, "num_key_value_heads": null, "head_dim": null, "hidden_act": "silu",
      "max_position_embeddings": 8192, "layer_norm_eps": 1e-5, "tie_word_embeddings": true,
      "attention_dropout": 0, "attention_bias": false, "sliding_window": 4096, "sliding_window_pattern": 4,
      "logit_scale": 0.0625})",
     {kPeriodicWindows, kCohereRope}, like_llama()},

    {proto::PRESET_NEMOTRON, "nemotron", "NemotronForCausalLM", R"({
      "vocab_size": 256000, "hidden_size": 6144, "intermediate_size": 24576, "num_hidden_layers": 32,
      "num_attention_heads": 48, "num_key_value_heads": null, "head_dim": null, "hidden_act": "relu2",
      "max_position_embeddings": 4096, "norm_eps": 1e-5, "tie_word_embeddings": false,
      "attention_dropout": 0, "attention_bias": false, "mlp_bias": false, "partial_rotary_factor": 0.5})",
     {kPartialRope}, like_llama({}, kGainMinusOne)},

    {proto::PRESET_DEEPSEEK, "deepseek_v3", "DeepseekV3ForCausalLM", R"({
      "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432, "num_hidden_layers": 61,
      "num_attention_heads": 128, "num_key_value_heads": 128, "hidden_act": "silu",
      "max_position_embeddings": 4096, "rms_norm_eps": 1e-6, "tie_word_embeddings": false,
      "attention_dropout": 0, "attention_bias": false, "kv_lora_rank": 512, "q_lora_rank": 1536,
      "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "first_k_dense_replace": 3, "rope_interleave": true,
          "n_routed_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 2048, "n_shared_experts": 1,
          "routed_scaling_factor": 2.5, "n_group": 8, "topk_group": 4, "norm_topk_prob": true})",
       {kDeepseek3Experts, kDeepseekRope, kInterleavedPairs}, deepseek, !kHeadsDivideWidth,
       {{"num_local_experts", "n_routed_experts"}}},
    {proto::PRESET_DEEPSEEK, "deepseek_v2", "DeepseekV2ForCausalLM", R"({
      "vocab_size": 102400, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": null, "hidden_act": "silu",
      "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "tie_word_embeddings": false,
      "attention_dropout": 0, "attention_bias": false, "mlp_bias": false, "kv_lora_rank": 512,
      "q_lora_rank": 1536, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
      "first_k_dense_replace": 0,
          "n_routed_experts": 64, "moe_intermediate_size": 1407, "n_shared_experts": 2, "routed_scaling_factor": 1,
          "topk_method": "greedy"})",
       {kDeepseek2Experts, kDeepseekRope}, deepseek, kHeadsDivideWidth, {{"num_experts", "n_routed_experts"}}},

    {proto::PRESET_GPT2, "gpt2", "GPT2LMHeadModel", R"({
      "vocab_size": 50257, "n_embd": 768, "n_inner": null, "n_layer": 12, "n_head": 12,
      "activation_function": "gelu_new", "n_positions": 1024, "layer_norm_epsilon": 1e-5,
      "tie_word_embeddings": true, "embd_pdrop": 0.1, "attn_pdrop": 0.1, "resid_pdrop": 0.1,
      "scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false})",
     {kGpt2Scores},
     {.prefix = "transformer.", .layers = "h", .names = gpt2_names, .conv1d = true, .interleaves = false},
     kHeadsDivideWidth, gpt_aliases},

    {proto::PRESET_GPTJ, "gptj", "GPTJForCausalLM", R"({
      "vocab_size": 50400, "n_embd": 4096, "n_inner": null, "n_layer": 28, "n_head": 16,
      "activation_function": "gelu_new", "n_positions": 2048, "layer_norm_epsilon": 1e-5,
      "tie_word_embeddings": false, "embd_pdrop": 0, "attn_pdrop": 0, "resid_pdrop": 0, "rotary_dim": 64})",
     {kGptjRope},
     {"transformer.", "h", {
       {"embedding", "wte"}, {"final_norm", "ln_f"}, {"head", "lm_head"}, {"attention_norm", "ln_1"},
       {"q", "attn.q_proj"}, {"k", "attn.k_proj"}, {"v", "attn.v_proj"}, {"attention_out", "attn.out_proj"},
       {"up", "mlp.fc_in"}, {"down", "mlp.fc_out"}}},
     kHeadsDivideWidth, gpt_aliases},

    {proto::PRESET_GPT_NEOX, "gpt_neox", "GPTNeoXForCausalLM", R"({
      "vocab_size": 50432, "hidden_size": 6144, "intermediate_size": 24576, "num_hidden_layers": 44,
      "num_attention_heads": 64, "hidden_act": "gelu", "max_position_embeddings": 2048, "layer_norm_eps": 1e-5,
      "tie_word_embeddings": false, "attention_dropout": 0, "hidden_dropout": 0, "attention_bias": true,
      "use_parallel_residual": true, "rotary_pct": 0.25})",
     {kNeoxRope, kParallelResidual, kNeoxDropout},
     {"gpt_neox.", "layers", {
       {"embedding", "embed_in"}, {"final_norm", "final_layer_norm"}, {"head", "embed_out"},
       {"attention_norm", "input_layernorm"}, {"ffn_norm", "post_attention_layernorm"},
       {"q", "attention.query_key_value"}, {"k", "attention.query_key_value"},
       {"v", "attention.query_key_value"}, {"attention_out", "attention.dense"},
       {"up", "mlp.dense_h_to_4h"}, {"down", "mlp.dense_4h_to_h"}}},
     kHeadsDivideWidth},

    {proto::PRESET_OPT, "opt", "OPTForCausalLM", R"({
      "vocab_size": 50272, "hidden_size": 768, "ffn_dim": 3072, "num_hidden_layers": 12,
      "num_attention_heads": 12, "activation_function": "relu", "max_position_embeddings": 2048,
      "tie_word_embeddings": true, "attention_dropout": 0, "dropout": 0.1, "word_embed_proj_dim": null,
      "enable_bias": true, "layer_norm_elementwise_affine": true, "do_layer_norm_before": true})",
     {kOptNorms},
     {"model.", "decoder.layers", {
       {"embedding", "decoder.embed_tokens"}, {"positions", "decoder.embed_positions"},
       {"embedding_in", "decoder.project_in"}, {"embedding_out", "decoder.project_out"},
       {"final_norm", "decoder.final_layer_norm"}, {"head", "lm_head"},
       {"attention_norm", "self_attn_layer_norm"}, {"ffn_norm", "final_layer_norm"},
       {"q", "self_attn.q_proj"}, {"k", "self_attn.k_proj"}, {"v", "self_attn.v_proj"},
       {"attention_out", "self_attn.out_proj"}, {"up", "fc1"}, {"down", "fc2"}}},
     kHeadsDivideWidth},

    // transformers sets it no limit of length. Some configs give the length that they were trained at.
    {proto::PRESET_BLOOM, "bloom", "BloomForCausalLM", R"({
      "vocab_size": 250880, "hidden_size": 64, "n_layer": 2, "n_head": 8, "seq_length": 2048,
      "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true, "attention_dropout": 0, "hidden_dropout": 0,
      "apply_residual_connection_post_layernorm": false})",
     {kBloomProducts}, like_bloom({{"embedding_norm", "word_embeddings_layernorm"}}), kHeadsDivideWidth,
     {{"n_embed", "hidden_size"}, {"num_hidden_layers", "n_layer"}, {"num_attention_heads", "n_head"}}},

    {proto::PRESET_FALCON, "falcon", "FalconForCausalLM", R"({
      "vocab_size": 65024, "hidden_size": 4544, "ffn_hidden_size": null, "num_hidden_layers": 32,
      "num_attention_heads": 71, "activation": "gelu", "max_position_embeddings": 2048,
      "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true, "attention_dropout": 0, "hidden_dropout": 0,
      "bias": false, "multi_query": true, "parallel_attn": true})",
     {kFalconBlock, kWholeRope},
     like_bloom({{"attention_norm", "ln_attn", is_parallel_with_two_norms},
                 {"ffn_norm", "ln_mlp", is_parallel_with_two_norms}}),
     kHeadsDivideWidth, {{"n_embed", "hidden_size"}}},
    {proto::PRESET_PHI, "phi", "PhiForCausalLM", R"({
      "vocab_size": 51200, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 24,
      "num_attention_heads": 32, "num_key_value_heads": null, "head_dim": null, "hidden_act": "gelu_new",
      "max_position_embeddings": 2048, "layer_norm_eps": 1e-5, "tie_word_embeddings": false,
      "attention_dropout": 0, "embd_pdrop": 0, "resid_pdrop": 0, "partial_rotary_factor": 0.5})",
     {kPartialRope, kPhiQkNorm},
     like_llama({{"final_norm", "final_layernorm"}, {"attention_out", "self_attn.dense"},
                 {"q_norm", "self_attn.q_layernorm"}, {"k_norm", "self_attn.k_layernorm"},
                 {"up", "mlp.fc1"}, {"down", "mlp.fc2"}}),
     kHeadsDivideWidth},
    // It has the key embd_pdrop, but transformers does not apply it.
    {proto::PRESET_PHI3, "phi3", "Phi3ForCausalLM", R"({
      "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": null, "head_dim": null, "hidden_act": "silu",
      "max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
      "tie_word_embeddings": false, "attention_dropout": 0, "resid_pdrop": 0, "partial_rotary_factor": 1})",
     {kOneWindow, kPhi3Rope}, phi3, kHeadsDivideWidth},
    {proto::PRESET_GEMMA, "gemma", "GemmaForCausalLM", R"({
      "vocab_size": 256000, "hidden_size": 3072, "intermediate_size": 24576, "num_hidden_layers": 28,
      "num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 256, "hidden_act": "gelu_pytorch_tanh",
      "max_position_embeddings": 8192, "rms_norm_eps": 1e-6, "tie_word_embeddings": true,
      "attention_dropout": 0, "attention_bias": false})",
     {kWholeRope, kGemmaGelu}, like_llama({}, kGainMinusOne)},
    {proto::PRESET_GRANITE, "granite", "GraniteForCausalLM", R"({
      "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": null, "head_dim": null, "hidden_act": "silu",
      "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "tie_word_embeddings": false,
      "attention_dropout": 0, "attention_bias": false, "mlp_bias": false, "embedding_multiplier": 1,
      "residual_multiplier": 1, "attention_multiplier": 1, "logits_scaling": 1})",
     {kWholeRope, kGraniteLogits}, like_llama()},
    {proto::PRESET_SMOLLM3, "smollm3", "SmolLM3ForCausalLM", R"({
      "vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 11008, "num_hidden_layers": 36,
      "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": null, "hidden_act": "silu",
      "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "tie_word_embeddings": true,
      "attention_dropout": 0, "attention_bias": false, "mlp_bias": false, "rope_theta": 2e6,
      "no_rope_layer_interval": 4})",
     {kWholeRope, kSmolLayers}, like_llama()},
    {proto::PRESET_OLMO3, "olmo3", "Olmo3ForCausalLM", R"({
      "vocab_size": 50304, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": null, "head_dim": null, "hidden_act": "silu",
      "max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "tie_word_embeddings": false,
      "attention_dropout": 0, "attention_bias": false, "sliding_window": 4096, "rope_theta": 5e5})",
     {kOlmoWindows, kOlmo3Rope}, like_llama(output_norms)},
    {proto::PRESET_STARCODER2, "starcoder2", "Starcoder2ForCausalLM", R"({
      "vocab_size": 49152, "hidden_size": 3072, "intermediate_size": 12288, "num_hidden_layers": 30,
      "num_attention_heads": 24, "num_key_value_heads": 2, "head_dim": null, "hidden_act": "gelu_pytorch_tanh",
      "max_position_embeddings": 4096, "norm_epsilon": 1e-5, "tie_word_embeddings": true,
      "attention_dropout": 0, "embedding_dropout": 0, "residual_dropout": 0, "use_bias": true})",
     {kOneWindow, kWholeRope}, like_llama({{"up", "mlp.c_fc"}, {"down", "mlp.c_proj"}})},
    {proto::PRESET_STABLELM, "stablelm", "StableLmForCausalLM", R"({
      "vocab_size": 50304, "hidden_size": 2560, "intermediate_size": 6912, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": 32, "hidden_act": "silu",
      "max_position_embeddings": 4096, "layer_norm_eps": 1e-5, "tie_word_embeddings": false,
      "attention_dropout": 0, "hidden_dropout": 0, "use_qkv_bias": false, "partial_rotary_factor": 0.25})",
     {kPartialRope, kParallelResidual, kStableQkNorm},
     like_llama({{"q_norm", "self_attn.q_layernorm.norms", nullptr, Name::Heads::modules},
                 {"k_norm", "self_attn.k_layernorm.norms", nullptr, Name::Heads::modules}}),
     kHeadsDivideWidth},
    {proto::PRESET_COHERE, "cohere", "CohereForCausalLM", R"({
      "vocab_size": 256000, "hidden_size": 8192, "intermediate_size": 22528, "num_hidden_layers": 40,
      "num_attention_heads": 64, "num_key_value_heads": null, "head_dim": null, "hidden_act": "silu",
      "max_position_embeddings": 8192, "layer_norm_eps": 1e-5, "tie_word_embeddings": true,
      "attention_dropout": 0, "attention_bias": false, "logit_scale": 0.0625, "rope_theta": 5e5})",
     {kWholeRope, kCohereQkNorm},
     like_llama({{"q_norm", "self_attn.q_norm", nullptr, Name::Heads::rows},
                 {"k_norm", "self_attn.k_norm", nullptr, Name::Heads::rows}})},
    {proto::PRESET_GPT_BIGCODE, "gpt_bigcode", "GPTBigCodeForCausalLM", R"({
      "vocab_size": 50257, "n_embd": 768, "n_inner": null, "n_layer": 12, "n_head": 12,
      "activation_function": "gelu_pytorch_tanh", "n_positions": 1024, "layer_norm_epsilon": 1e-5,
      "tie_word_embeddings": true, "embd_pdrop": 0.1, "attn_pdrop": 0.1, "resid_pdrop": 0.1,
      "scale_attn_weights": true, "multi_query": true})",
     {kGpt2Scores, kMultiQuery}, {"transformer.", "h", gpt2_names}, kHeadsDivideWidth, gpt_aliases},

      {proto::PRESET_MIXTRAL, "mixtral", "MixtralForCausalLM", R"({
          "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
          "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": null, "hidden_act": "silu",
          "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "tie_word_embeddings": false, "attention_dropout": 0,
          "rope_theta": 1e6, "num_local_experts": 8, "num_experts_per_tok": 2})",
       {kOneWindow, kWholeRope, kMixtralExperts},
       like_llama({{"router", "block_sparse_moe.gate"}, {"experts.gate", "block_sparse_moe.experts.{}.w1"},
                   {"experts.up", "block_sparse_moe.experts.{}.w3"}, {"experts.down", "block_sparse_moe.experts.{}.w2"}}),
       !kHeadsDivideWidth, {{"num_experts", "num_local_experts"}}},

      {proto::PRESET_QWEN2_MOE, "qwen2_moe", "Qwen2MoeForCausalLM", R"({
          "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24,
          "num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": null, "hidden_act": "silu",
          "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "tie_word_embeddings": false, "attention_dropout": 0,
          "qkv_bias": true, "sliding_window": 4096, "max_window_layers": 28, "num_experts": 60, "num_experts_per_tok": 4,
          "moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632, "decoder_sparse_step": 1})",
       {kQwen2MoeWindows, kWholeRope, kQwenExperts, kGatedSharedExpert},
       like_llama({{"shared_router", "mlp.shared_expert_gate"}, {"shared_gate", "mlp.shared_expert.gate_proj"},
                   {"shared_up", "mlp.shared_expert.up_proj"}, {"shared_down", "mlp.shared_expert.down_proj"}})},

      {proto::PRESET_QWEN3_MOE, "qwen3_moe", "Qwen3MoeForCausalLM", R"({
          "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
          "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": null, "hidden_act": "silu",
          "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "tie_word_embeddings": false, "attention_dropout": 0,
          "attention_bias": false, "sliding_window": 4096, "num_experts": 128, "num_experts_per_tok": 8,
          "moe_intermediate_size": 768, "decoder_sparse_step": 1})",
       {kSwitchedWindow, kWholeRope, kQwenExperts}, like_llama(), !kHeadsDivideWidth,
       {{"num_local_experts", "num_experts"}}},

      {proto::PRESET_OLMOE, "olmoe", "OlmoeForCausalLM", R"({
          "vocab_size": 50304, "hidden_size": 2048, "intermediate_size": 2048, "num_hidden_layers": 16,
          "num_attention_heads": 16, "num_key_value_heads": null, "hidden_act": "silu", "max_position_embeddings": 4096,
          "rms_norm_eps": 1e-5, "tie_word_embeddings": false, "attention_dropout": 0, "attention_bias": false,
          "num_experts": 64, "num_experts_per_tok": 8})",
       {kWholeRope, kOlmoeExperts}, like_llama(), kHeadsDivideWidth, {{"num_local_experts", "num_experts"}}},

      // It has the key hidden_act, but transformers does not apply it.
      {proto::PRESET_GPT_OSS, "gpt_oss", "GptOssForCausalLM", R"({
          "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36,
          "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131072,
          "rms_norm_eps": 1e-5, "tie_word_embeddings": false, "attention_dropout": 0, "attention_bias": true,
          "sliding_window": 128, "rope_theta": 1.5e5, "num_local_experts": 128, "num_experts_per_tok": 4})",
       {kAlternateWindows, kGptOssRope, kGptOssExperts}, gpt_oss, !kHeadsDivideWidth,
       {{"num_experts", "num_local_experts"}}},
  };
}
// clang-format on

}  // namespace

std::span<const Family> families() {
  static const std::vector<Family> all = make_families();
  return all;
}

std::span<const PlainKey> plain_keys() {
  using enum PlainKey::Null;
  // clang-format off
  static const std::vector<PlainKey> all{
      {"vocab_size", {"vocab"}}, {"hidden_size", {"width"}}, {"n_embd", {"width"}},
      {"num_hidden_layers", {"layers"}}, {"n_layer", {"layers"}},
      {"num_attention_heads", {"heads"}}, {"n_head", {"heads"}}, {"num_key_value_heads", {"kv_heads"}, unset},
      {"head_dim", {"head_dim"}, unset}, {"qk_nope_head_dim", {"head_dim"}}, {"v_head_dim", {"value_dim"}},
      {"kv_lora_rank", {"kv_rank"}}, {"q_lora_rank", {"q_rank"}, zero},
      {"intermediate_size", {"ffn_width"}}, {"ffn_dim", {"ffn_width"}},
      {"n_inner", {"ffn_width"}, unset}, {"ffn_hidden_size", {"ffn_width"}, unset},
      {"max_position_embeddings", {"max_positions"}}, {"n_positions", {"max_positions"}},
      {"seq_length", {"max_positions"}},
      {"hidden_act", {"activation"}}, {"hidden_activation", {"activation"}},
      {"activation_function", {"activation"}}, {"activation", {"activation"}},
      {"rms_norm_eps", {"norm_eps"}}, {"layer_norm_eps", {"norm_eps"}}, {"layer_norm_epsilon", {"norm_eps"}},
      {"norm_eps", {"norm_eps"}}, {"layer_norm_elementwise_affine", {"norm_gain", "norm_bias"}},
      {"apply_residual_connection_post_layernorm", {"residual_from_norm"}},
      {"attention_bias", {"qkv_bias", "attention_out_bias"}}, {"mlp_bias", {"ffn_bias"}},
      {"bias", {"qkv_bias", "attention_out_bias", "ffn_bias"}},
      {"enable_bias", {"qkv_bias", "attention_out_bias", "ffn_bias"}},
      {"scale_attn_by_inverse_layer_idx", {"scale_scores_by_layer"}}, {"logit_scale", {"logit_scale"}},
      {"attn_logit_softcapping", {"attention_cap"}, zero}, {"final_logit_softcapping", {"logit_cap"}, zero},
      {"tie_word_embeddings", {"tie_embeddings"}}, {"word_embed_proj_dim", {"embedding_width"}, unset},
      {"embd_pdrop", {"embedding_dropout"}},
      {"attention_dropout", {"attention_dropout"}, unset}, {"attn_pdrop", {"attention_dropout"}},
      {"hidden_dropout", {"branch_dropout"}, unset}, {"resid_pdrop", {"branch_dropout"}},
      {"dropout", {"branch_dropout"}}, {"residual_dropout", {"branch_dropout"}},
      {"embedding_dropout", {"embedding_dropout"}}, {"norm_epsilon", {"norm_eps"}},
      {"use_bias", {"qkv_bias", "attention_out_bias", "ffn_bias"}}, {"use_qkv_bias", {"qkv_bias"}}, {"qkv_bias", {"qkv_bias"}},
      {"embedding_multiplier", {"embedding_scale"}}, {"residual_multiplier", {"residual_scale"}},
      {"attention_multiplier", {"score_scale"}}};
  // clang-format on
  return all;
}

}  // namespace kerf::huggingface

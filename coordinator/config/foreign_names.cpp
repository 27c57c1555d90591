#include "coordinator/config/foreign_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/file_names.h"

namespace kerf {
namespace {

// clang-format off
constexpr auto kForeignNames = std::to_array<ForeignNames>({
    {"hidden_size n_embd d_model dim hidden_dim model_dim", "model.width"},
    {"num_layers num_hidden_layers n_layer n_layers depth", "model.layers"},
    {"num_attention_heads n_head n_heads num_heads", "model.heads"},
    {"num_key_value_heads num_query_groups n_kv_heads num_kv_heads group_query_attention", "model.kv_heads"},
    {"kv_channels d_head head_size", "model.head_dim"},
    {"intermediate_size ffn_hidden_size ffn_dim n_inner d_ff", "model.ffn_width"},
    {"vocab_size padded_vocab_size", "model.vocab"},
    {"max_position_embeddings n_positions max_seq_len", "model.max_positions"},
    {"hidden_act activation_function swiglu", "model.activation"},
    {"normalization norm_type", "model.norm"},
    {"rms_norm_eps layer_norm_eps layer_norm_epsilon norm_epsilon", "model.norm_eps"},
    {"rope_theta rotary_base", "model.rope.base"},
    {"rotary_percent rotary_pct partial_rotary_factor", "model.rope.fraction"},
    {"rope_scaling", "model.rope.scaling"},
    {"position_embedding_type", "model.position"},
    {"sliding_window window_size", "model.window"},
    {"tie_word_embeddings", "model.tie_embeddings"},
    {"untie_embeddings_and_output_weights", "model.tie_embeddings", "with the opposite meaning"},
    {"disable_bias_linear", "model.bias", "with the opposite meaning"},
    {"attention_bias add_qkv_bias", "model.qkv_bias"},
    {"mlp_bias", "model.ffn_bias"},
    {"hidden_dropout resid_pdrop", "model.branch_dropout"},
    {"qk_layernorm", "model.qk_norm"},
    {"num_experts num_local_experts n_routed_experts n_experts", "model.experts"},
    {"num_experts_per_tok moe_router_topk top_k", "model.experts_per_token"},
    {"moe_intermediate_size moe_ffn_hidden_size moe_inter_dim", "model.expert_width"},
    {"shared_expert_intermediate_size moe_shared_expert_intermediate_size", "model.shared_expert_width"},
    {"n_shared_experts num_shared_experts shared_experts", "model.shared_expert_width", "their widths together"},
    {"first_k_dense_replace n_dense_layers", "model.dense_layers"},
    {"scoring_func score_func moe_router_score_function", "model.router_scores"},
    {"norm_topk_prob route_norm", "model.renormalize_scores"},
    {"routed_scaling_factor route_scale moe_router_topk_scaling_factor", "model.routed_scale"},
    {"n_group moe_router_num_groups", "model.expert_groups"},
    {"topk_group moe_router_group_topk", "model.groups_per_token"},
    {"moe_router_enable_expert_bias", "model.choice_bias"},
    {"moe_layer_freq decoder_sparse_step", "model.pattern", "whose entries may have dense: true"},
    {"moe use_moe", "model.experts"},
    {"aux_loss moe_aux_loss_coeff", "train.balance_loss"},
    {"router_aux_loss_coef", "train.balance_loss", "which is on another scale"},
    {"router_z_loss router_z_loss_coef moe_z_loss_coeff", "", "routers have no z-loss"},
    {"moe_router_bias_update_rate load_balance_coeff", "train.balance_rate"},
    {"capacity_factor moe_expert_capacity_factor", "", "no token is ever dropped"},
    {"initializer_range init_method_std", "model.init_std"},
    {"model_type architecture model.name", "model.preset"},
    {"flavor", "model.params", "with model.preset"},
    {"ffn_dim_multiplier multiple_of", "model.ffn_width", "the size itself"},
    {"model_name_or_path model_name pretrained_model_name_or_path pretrained_checkpoint pretrained base_model initial_load_path",
     "model.from"},
    {"use_peft peft_config adapter", "model.lora"},
    {"r lora_r lora_rank", "model.lora.rank"},
    {"lora_alpha", "model.lora.alpha"},
    {"lora_dropout", "model.lora.dropout"},
    {"target_modules lora_target_modules", "model.lora.targets"},
    {"dataset datasets dataset_name dataset_path data_path train_data_path train_file train_dataset data_files",
     "data.train", "of local files"},
    {"valid_data_path validation_file eval_dataset val validation.dataset validation.dataset_path", "data.validation"},
    {"split validation_split_percentage test_size", "data.validation_split", "a share from 0 to 1"},
    {"seq_length max_seq_length max_length sequence_length block_size context_length cutoff_len",
     "data.seq_len"},
    {"tokenizer_model tokenizer_type tokenizer_name tokenizer_path hf_assets_path vocab_file processing_class",
     "data.tokenizer"},
    {"dataset_text_field text_column json_keys", "data.field"},
    {"packing", "data.pack"},
    {"reset_attention_mask reset_position_ids attn_mask_type", "data.mask_documents"},
    {"data_cache_path", "data.prepared_dir"},
    {"assistant_only_loss completion_only_loss",
     "", "only the assistant's turns and completions are ever targets"},
    {"training training_args trainer", "train"},
    {"max_steps train_iters max_iters num_steps train_steps total_steps num_train_steps", "train.steps"},
    {"num_train_epochs num_epochs max_epochs", "train.epochs"},
    {"train_tokens max_tokens total_tokens", "train.tokens"},
    {"train_samples", "train.tokens", "their number times data.seq_len"},
    {"global_batch_size batch_size train_batch_size",
     "train.batch", "the sequences in a step over all ranks"},
    {"per_device_train_batch_size local_batch_size",
     "parallel.micro_batch", "while train.batch is the whole step's"},
    {"gradient_accumulation_steps grad_accum",
     "train.batch", "the whole step's batch; the accumulation follows from that"},
    {"rampup_batch_size", "train.first_batch", "with train.ramp_steps"},
    {"eval_steps eval_interval eval_freq eval_strategy validation.freq", "train.eval_every"},
    {"eval_iters validation.steps", "train.eval_samples", "in samples"},
    {"bf16 precision torch_dtype mixed_precision mixed_precision_param",
     "train.dtype", "as in train.dtype=bf16"},
    {"fp16 fp8", "train.dtype", "which is bf16 or fp32"},
    {"deterministic deterministic_mode full_determinism", "train.exact", "which holds across layouts too"},
    {"lr_scheduler lr_scheduler_kwargs optim", "optimizer"},
    {"optimizer.name", "optimizer.kind"},
    {"learning_rate max_lr peak_lr", "optimizer.lr"},
    {"min_lr_factor min_lr_rate", "optimizer.min_lr", "as a learning rate and not a share"},
    {"lr_scheduler_type lr_decay_style decay_type scheduler", "optimizer.schedule"},
    {"lr_warmup_iters num_warmup_steps warmup_iters warmup", "optimizer.warmup_steps"},
    {"lr_warmup_fraction warmup_fraction", "optimizer.warmup_ratio"},
    {"lr_wsd_decay_iters decay_ratio num_decay_steps", "optimizer.decay_steps", "in steps"},
    {"adam_beta1", "optimizer.beta1"},
    {"adam_beta2", "optimizer.beta2"},
    {"betas", "optimizer.beta1", "with optimizer.beta2"},
    {"adam_epsilon adam_eps epsilon", "optimizer.eps"},
    {"wd", "optimizer.weight_decay"},
    {"max_grad_norm clip_grad max_norm grad_clip gradient_clipping", "optimizer.clip"},
    {"parallelism", "parallel"},
    {"tp tp_size tensor_parallel tensor_parallel_size tensor_model_parallel_size tensor_parallel_degree",
     "parallel.tensor"},
    {"pp pp_size pipeline_parallel pipeline_parallel_size pipeline_model_parallel_size pipeline_parallel_degree",
     "parallel.pipeline"},
    {"dp dp_size data_parallel data_parallel_size data_parallel_replicate_degree", "parallel.data"},
    {"cp cp_size context_parallel context_parallel_size context_parallel_degree", "parallel.context"},
    {"parallel.experts ep ep_size expert_parallel expert_parallel_size expert_model_parallel_size expert_parallel_degree", "parallel.expert"},
    {"micro_batch_size pipeline_parallel_microbatch_size mbs", "parallel.micro_batch"},
    {"sp sequence_parallel", "parallel.sequence"},
    {"pipeline_parallel_schedule", "parallel.schedule"},
    {"vpp virtual_pipeline_model_parallel_size num_layers_per_virtual_pipeline_stage num_virtual_stages_per_pipeline_rank",
     "parallel.chunks", "the stages that a rank holds"},
    {"gradient_checkpointing activation_checkpoint activation_checkpointing recompute_granularity recompute_activations",
     "parallel.recompute"},
    {"use_distributed_optimizer zero1", "parallel.shard_optimizer"},
    {"zero zero_stage deepspeed", "parallel.shard_optimizer", "or for stage 3 parallel.shard_weights"},
    {"fsdp zero3 use_megatron_fsdp", "parallel.shard_weights"},
    {"data_parallel_shard_degree", "parallel.weight_shards", "with parallel.shard_weights"},
    {"save_steps save_interval save_every interval save_strategy", "checkpoint.every"},
    {"save_total_limit keep_latest_k", "checkpoint.keep"},
    {"async_save async_mode", "checkpoint.background"},
    {"job", "run"},
    {"output_dir save dump_folder out_dir", "run.dir"},
    {"exit_duration_in_mins", "run.time_limit", "in seconds"},
    {"exit_interval", "run.stop_after"},
    {"resume_from_checkpoint resume load",
     "", "the same command resumes, and run.branch_from starts from another checkpoint"},
    {"metrics logging", "log"},
    {"logging_steps log_interval log_freq log_every", "log.every"},
    {"report_to enable_tensorboard tensorboard_dir",
     "", "TensorBoard's files and metrics.jsonl are always written to run.dir"},
    {"last_save_in_hf", "", "kerf export writes a Hugging Face folder"},
    {"compile torch_compile use_flash_attn attn_implementation", "", "kerf's kernels are always fused"},
});
// clang-format on

}  // namespace

std::span<const ForeignNames> foreign_names() {
  return kForeignNames;
}

std::optional<std::string> advice_on_foreign_name(std::string name) {
  name = lower_case(name.erase(0, name.find_first_not_of('-')));
  std::ranges::replace(name, '-', '_');
  for (const auto& [theirs, ours, remark] : kForeignNames) {
    if (fmt::format(" {} ", theirs).find(fmt::format(" {} ", name)) == std::string::npos) continue;
    if (ours.empty()) return fmt::format("there is nothing to set: {}", remark);
    return fmt::format("in kerf that is {}{}{}", ours, remark.empty() ? "" : ", ", remark);
  }
  return std::nullopt;
}

}  // namespace kerf

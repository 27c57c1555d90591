#include "checkpoint/export.h"

#include "checkpoint/changed_models.h"
#include "cli/commands.h"
#include "core/units.h"
#include "data/tokenizer/json/exported_tokenizer.h"
#include "model/lora.h"
#include "model/stage.h"

namespace kerf {
namespace {

class ExportCommand final : public Command {
 public:
  Usage usage() override {
    return {"export",
            "Write a folder that transformers loads",
            {model_argument(model_),
             {"--out", &out_, "The folder to write", Flag::Need::required},
             {"--dtype",
              &dtype_,
              "The type of the weights",
              Flag::Need::optional,
              {"float32", "bfloat16", "fp32", "bf16"}},
             {"--kv-heads", &kv_heads_, "Average the key and value heads into this many"},
             {"--adapter", &adapter_,
              "Write a LoRA run's adapter for PEFT, instead of merging it into the weights"}},
            "kerf export runs/tiny --out tiny-hf --dtype bfloat16"};
  }

  void run(const World& /*world*/) const override {
    if (adapter_ && kv_heads_)
      throw InputError("--kv-heads changes the base, which --adapter does not write");
    auto source = open_model(model_);
    if (!adapter_) source = merge_adapter(std::move(source));
    if (kv_heads_) source = pool_kv_heads(std::move(source), *kv_heads_);
    const fs::path folder = source->folder();
    const int64_t parameters = count_parameters(source->model());
    const ExportedTokenizer tokenizer =
        export_tokenizer(folder, source->tokenizer(), without_adapter(source->model()));
    ExportOptions options{.dtype = dtype_.starts_with("bf") ? DType::bfloat16 : DType::float32,
                          .tokenizer_files = TokenizerFiles(folder),
                          .special_ids = tokenizer.ids,
                          .tokenizer_class = tokenizer.tokenizer_class};
    for (const auto& [name, bytes] : tokenizer.files) options.tokenizer_files.set(name, bytes);
    if (adapter_) {
      const std::string base = export_to_peft(*source, out_, options);
      fmt::print("exported the adapter of {} to {} in {}, for the base {}{}\n", folder.string(), out_, dtype_,
                 base,
                 source->manifest()->origin().model().has_step() ? ", which PEFT needs exported too" : "");
      return;
    }
    const std::string_view model_type = export_to_huggingface(std::move(source), out_, options);
    fmt::print("exported {} parameters from {} to {} as {} in {}\n", format_count(parameters),
               folder.string(), out_, model_type, dtype_);
  }

 private:
  std::string model_;
  std::string out_;
  std::string dtype_ = "float32";
  std::optional<int> kv_heads_;
  bool adapter_ = false;
};

}  // namespace

std::unique_ptr<Command> export_command() {
  return std::make_unique<ExportCommand>();
}

}  // namespace kerf

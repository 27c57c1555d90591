#include "coordinator/setup/model_choice.h"

#include <algorithm>

#include "checkpoint/peft_folder.h"
#include "core/error.h"
#include "model/lora.h"
#include "model/sizing.h"
#include "model/sizing_notes.h"
#include "model/stage.h"
#include "model/switches.h"

namespace kerf {
namespace {

int choose_seq_len(const proto::DataConfig& data, const proto::ModelConfig& asked, const RunStart& start,
                   bool has_examples) {
  const int usual =
      has_examples ? 2048 : 512;  // a sample cuts an example short, where text only goes on in the next
  if (!asked.has_max_positions()) return data.has_seq_len() ? data.seq_len() : usual;
  if (!data.has_seq_len()) return std::min(usual, asked.max_positions());
  if (data.seq_len() <= asked.max_positions()) return data.seq_len();
  const bool is_fixed = start.loaded && start.loaded->position() == proto::POSITION_LEARNED;
  throw InputError("data.seq_len={} is more than the model's {} positions{}", data.seq_len(),
                   asked.max_positions(),
                   is_fixed ? ", each of which is learned"
                            : "; to train it on longer sequences, raise model.max_positions");
}

// For a launch that takes only the weights of model.from. Throws an InputError if they cannot serve.
std::vector<std::string> compare_with_loaded(const proto::ModelConfig& keys, const ModelSpec& loaded,
                                             const ModelSpec& model) {
  if (const auto change = change_to_loaded(loaded, model)) {
    throw InputError("{}, but {} has {}; leave the key out", as_written(keys, *change), keys.from(),
                     change->before);
  }
  std::vector<std::string> notes;
  if (keys.has_params() || keys.has_aspect_ratio())
    notes.push_back(fmt::format("model.params and model.aspect_ratio have no effect, as {} gives the shape",
                                keys.from()));
  if (model.vocab() > loaded.vocab()) {
    notes.push_back(
        fmt::format("the vocabulary grows from {} to {}, and new rows start at the mean of the old",
                    loaded.vocab(), model.vocab()));
  }
  if (keys.rope().factor() > loaded.rope().factor() && model.max_positions() == loaded.max_positions()) {
    notes.push_back(fmt::format(
        "the context stays at {} positions; for a longer one, raise model.max_positions and data.seq_len",
        model.max_positions()));
  }
  if (keys.has_active_params())
    notes.push_back(fmt::format("model.active_params has no effect, as {} gives the shape", keys.from()));
  return notes;
}

proto::LoraConfig choose_adapter(const proto::ModelConfig& keys, const ModelSpec& base, const RunStart& start,
                                 bool reads_data, std::vector<std::string>& notes) {
  if (reads_data && !start.loaded && !start.resumed)
    throw InputError("model.lora freezes a model's weights, and so needs model.from");
  if (start.loads_weights_alone() && start.loaded && base.vocab() > start.loaded->vocab()) {
    throw InputError(
        "the vocabulary would grow from {} to {}, but model.lora freezes the embedding, so the new tokens "
        "could not be learned; train in full, or keep to the model's tokens",
        start.loaded->vocab(), base.vocab());
  }
  const proto::LoraConfig& asked = keys.lora();
  if (!asked.has_from()) return settle_lora(base, asked);
  proto::LoraConfig given;
  if (start.resumed) {
    given = start.resumed->model().lora();
  } else {
    const PeftFolder folder(asked.from(), base);
    given = folder.settings();
    notes.push_back(
        fmt::format("the adapter starts from {}, which was made for {}; that must be the model in {}",
                    asked.from(), folder.base_name(), keys.from()));
  }
  proto::LoraConfig lora = given;
  proto::overlay(lora, asked);
  lora = settle_lora(base, lora);
  for (const proto::Difference& change : proto::differences(given, lora)) {
    if (change.key == "dropout") continue;
    throw InputError("model.lora.{}={}, but {} has {}; leave the key out", change.key, change.after,
                     asked.from(), change.before);
  }
  return lora;
}

}  // namespace

ModelChoice choose_model(const proto::Config& config, const RunStart& start, const TokenizerChoice& tokenizer,
                         bool reads_data) {
  const std::optional<proto::Manifest>& resumed = start.resumed;
  const std::optional<ModelSpec>& loaded = start.loaded;
  const proto::ModelConfig base_keys = without_adapter(config.model());
  proto::ModelConfig asked = loaded ? over_loaded(*loaded, base_keys) : base_keys;
  const int seq_len =
      choose_seq_len(config.data(), asked, start, tokenizer.has_examples() || has_examples(config));
  if (!asked.has_max_positions())
    asked.set_max_positions(std::max(seq_len, resumed ? resumed->model().max_positions() : 0));
  if (!reads_data && resumed && !asked.has_vocab()) asked.set_vocab(resumed->model().vocab());
  if (start.loads_weights_alone() && !config.model().has_vocab())
    asked.set_vocab(tokenizer.grow_vocab(asked.vocab()));
  asked.set_vocab(tokenizer.fit_vocab(asked));

  ModelChoice choice{asked, size_model(resumed ? with_sizes_of(asked, resumed->config().model()) : asked),
                     seq_len};
  if (!loaded)
    choice.notes = sizing_notes(asked, choice.model);  // otherwise its shape is not the user's to choose
  if (loaded && !resumed) choice.notes = compare_with_loaded(config.model(), *loaded, choice.model);
  if (const auto obstacle = tokenizer.export_obstacle(choice.model))
    choice.notes.insert(choice.notes.begin(), "it cannot be exported: " + *obstacle);
  if (start.loads_weights_alone() && start.source->is_multimodal())
    choice.notes.push_back(config.model().from() +
                           " is multimodal; only its text model is trained and exported");
  if (start.loads_weights_alone() && has_adapter(start.source->model()))
    choice.notes.push_back(
        fmt::format("the adapter of {} is merged into its weights; to train that one on, use run.branch_from",
                    config.model().from()));
  if (config.model().has_lora() && start.loads_weights_alone() && config.data().has_chat_template()) {
    choice.notes.emplace_back(
        "LoRA leaves the embedding and the head frozen; if the model never learned the special tokens of "
        "data.chat_template, it may not learn to stop, so then train in full");
  }
  if (config.model().has_lora())
    *choice.asked.mutable_lora() = *choice.model.mutable_lora() =
        choose_adapter(config.model(), choice.model, start, reads_data, choice.notes);
  return choice;
}

}  // namespace kerf

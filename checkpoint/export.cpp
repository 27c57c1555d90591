#include "checkpoint/export.h"

#include <nlohmann/json.hpp>

#include "checkpoint/changed_models.h"
#include "checkpoint/peft_folder.h"
#include "checkpoint/run_folder.h"
#include "checkpoint/safetensors.h"
#include "core/error.h"
#include "model/huggingface/config.h"
#include "model/huggingface/peft.h"
#include "model/lora.h"

namespace kerf {
namespace {

using huggingface::FileTensor;
using Shard = std::vector<FileTensor>;

std::vector<Shard> cut_into_shards(const std::vector<FileTensor>& tensors, int64_t most_values) {
  std::vector<Shard> shards;
  int64_t room = 0;
  for (const FileTensor& tensor : tensors) {
    if (tensor.expert == 0 && tensor.joined().size() * std::max<int64_t>(1, tensor.stacked) > room) {
      shards.emplace_back();
      room = most_values;
    }
    shards.back().push_back(tensor);
    room -= tensor.joined().size();
  }
  return shards;
}

void write_shard(StoredModel& source, Shard shard, const fs::path& path, DType dtype) {
  std::ranges::stable_partition(shard, &FileTensor::stays_float32);  // so that each starts on a whole element
  std::vector<SafetensorsWriter::Entry> entries;
  for (const FileTensor& tensor : shard) {
    if (tensor.expert == 0) entries.push_back({tensor.name, tensor.shape(), tensor.stays_float32});
  }
  SafetensorsWriter writer(path, entries, dtype);
  for (const FileTensor& tensor : shard) {
    std::vector<float> values = gather(source, State::weight, tensor);
    for (float& value : values) value -= tensor.shift;
    writer.append(values);
  }
  writer.commit();
}

std::string shard_file_name(size_t index, size_t count) {
  return fmt::format("model-{:05}-of-{:05}.safetensors", index + 1, count);
}

void refuse_to_replace(const fs::path& folder, size_t shards) {
  // transformers would apply an adapter to a model that lies beside it.
  std::vector<std::string> names{"config.json", "model.safetensors", "model.safetensors.index.json",
                                 std::string(kPeftConfigName), std::string(kPeftWeightsName)};
  for (size_t i = 0; shards > 1 && i < shards; ++i) names.push_back(shard_file_name(i, shards));
  for (const std::string& name : names) {
    if (std::error_code unseen; fs::exists(fs::symlink_status(folder / name, unseen)))
      throw InputError("{} already exists; remove it, or export to another folder", (folder / name).string());
  }
}

void write_with_index(StoredModel& source, const std::vector<Shard>& shards, const fs::path& folder,
                      DType dtype) {
  nlohmann::json index;
  int64_t bytes = 0;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name = shard_file_name(i, shards.size());
    write_shard(source, shards[i], folder / name, dtype);
    for (const FileTensor& tensor : shards[i]) {
      index["weight_map"][tensor.name] = name;
      bytes += tensor.joined().size() * size_of(tensor.stays_float32 ? DType::float32 : dtype);
    }
  }
  index["metadata"]["total_size"] = bytes;
  write_atomically(folder / "model.safetensors.index.json", index.dump(2) + "\n");
}

}  // namespace

std::vector<float> gather(StoredModel& source, State state, const FileTensor& tensor) {
  const Slice joined = tensor.joined();
  std::vector<float> values(joined.size());
  for (size_t index = 0; index < tensor.parts.size(); ++index) {
    const LogicalTensor& part = tensor.parts[index];
    if (part.name.empty()) continue;
    for (const auto& [rows, place] : tensor.runs(index, part.whole().rows)) {
      const Slice slice = part.rows(rows);
      source.read(state, {part, slice}, std::span(values).subspan(place * joined.cols.size(), slice.size()));
    }
  }
  if (!tensor.transposed) return values;
  std::vector<float> transposed(values.size());
  huggingface::transpose(values, joined.rows.size(), transposed);
  return transposed;
}

// Where only its tokenizer keeps a model from its family, another may hold it with a bias of zeros.
std::optional<std::string> why_not_exportable(const ModelSpec& model, std::string_view tokenizer_class) {
  std::optional<std::string> obstacle = huggingface::export_obstacle(model, tokenizer_class);
  if (!obstacle || huggingface::export_obstacle(model)) return obstacle;
  ModelSpec biased = model;
  biased.set_attention_out_bias(true);
  return huggingface::export_obstacle(biased, tokenizer_class) ? obstacle : std::nullopt;
}

std::string_view export_to_huggingface(std::unique_ptr<StoredModel> source, const fs::path& folder,
                                       const ExportOptions& options) {
  if (const auto obstacle = why_not_exportable(source->model(), options.tokenizer_class))
    throw InputError("cannot export: {}", *obstacle);
  if (huggingface::export_obstacle(source->model(), options.tokenizer_class))
    source = add_attention_out_bias(std::move(source));
  const huggingface::Family& family = huggingface::family_for(source->model(), options.tokenizer_class);
  const std::vector<Shard> shards = cut_into_shards(huggingface::file_tensors(family, source->model()),
                                                    options.shard_bytes / size_of(options.dtype));
  refuse_to_replace(folder, shards.size());
  make_folder(folder);
  options.tokenizer_files.write_to(folder);
  if (shards.size() == 1) {
    write_shard(*source, shards.front(), folder / "model.safetensors", options.dtype);
  } else {
    write_with_index(*source, shards, folder, options.dtype);
  }
  write_atomically(folder / "config.json",
                   huggingface::write_config({&family, source->model(), options.special_ids}, options.dtype));
  return family.model_type;
}

std::string export_to_peft(StoredModel& source, const fs::path& folder, const ExportOptions& options) {
  if (!has_adapter(source.model()) || source.manifest() == nullptr)
    throw InputError("--adapter: {} was not trained with model.lora, and has no adapter",
                     source.folder().string());
  const proto::Ancestor& base = source.manifest()->origin().model();
  if (base.has_changed_key()) {
    throw InputError(
        "--adapter: the run has model.{}, unlike its base {}, and a PEFT folder cannot say so; export it "
        "merged, without the flag",
        base.changed_key(), base.path());
  }
  if (base.is_multimodal()) {
    throw InputError(
        "--adapter: the base {} is multimodal, and PEFT would not find its text model's matrices; export it "
        "merged, without the flag, or train on a `kerf export` of that base",
        base.path());
  }
  if (const auto obstacle = huggingface::export_obstacle(without_adapter(source.model())))
    throw InputError("cannot export: {}", *obstacle);
  const Shard tensors = huggingface::peft_tensors(source.model());
  refuse_to_replace(folder, 1);
  make_folder(folder);
  options.tokenizer_files.write_to(folder);
  write_shard(source, tensors, folder / kPeftWeightsName, options.dtype);
  const proto::ModelConfig& keys = source.manifest()->config().model();
  const std::string& named = keys.has_from() ? keys.from() : base.path();  // the base may have been moved
  // A run's folder stands for its newest checkpoint, and that run may go on.
  const bool was_run = base.has_step() && !step_in_name((fs::path(named) / "").parent_path());
  std::string base_path = was_run ? RunFolder(named).checkpoint(base.step()).string() : named;
  write_atomically(folder / kPeftConfigName, huggingface::write_peft_config(source.model(), base_path));
  return base_path;
}

}  // namespace kerf

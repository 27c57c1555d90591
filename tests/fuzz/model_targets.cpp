#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "checkpoint/manifest.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/shard_runs.h"
#include "checkpoint/shards.h"
#include "core/checksum.h"
#include "core/error.h"
#include "model/huggingface/config.h"
#include "model/huggingface/peft.h"
#include "model/lora.h"
#include "model/stage.h"
#include "tests/fuzz/targets.h"

namespace kerf::fuzz {
namespace {

constexpr int64_t kMostValuesRead = 1 << 16;

// The whole, and its last quarter, whose rows do not lie together.
std::array<Slice, 2> slices_to_read(const Slice& whole) {
  return {whole, Slice{{whole.rows.end / 2, whole.rows.end}, {whole.cols.end / 2, whole.cols.end}}};
}

// A folder with the shards of a stored run.
fs::path with_shards(const fs::path& folder, int version) {
  const std::string name = fmt::format("version-{}", version);
  if (fs::create_directory(folder / name)) {
    const fs::path run = fs::path(KERF_SOURCE_DIR) / "tests/fixtures/stored_runs" / name;
    for (const int rank : {0, 1})
      fs::copy(run / "checkpoints/step-00000002" / shard_name(rank), folder / name);
  }
  return folder / name;
}

}  // namespace

std::string resealed(std::string manifest) {
  constexpr std::string_view kKey = "\n \"checksum\": \"";
  const std::string blank(16, '0');
  const size_t key = manifest.find(kKey);
  if (key == std::string::npos) return manifest;
  manifest.replace(key + kKey.size(), blank.size(), blank);
  return manifest.replace(key + kKey.size(), blank.size(), to_hexadecimal(checksum_of(manifest)));
}

void try_safetensors(std::string_view input, const fs::path& folder) {
  const SafetensorsReader file(put(folder / "model.safetensors", input));
  for (const auto& [name, entry] : file.entries()) {
    ensure(Range{0, std::ssize(input)}.contains(entry.bytes), "a tensor lies outside the file");
    file.check(name, entry.shape);
    if (entry.shape.empty() || entry.shape.size() > 2) continue;  // no model has such a tensor
    const Slice whole{{0, entry.shape[0]}, {0, entry.shape.size() == 1 ? 1 : entry.shape[1]}};
    if (whole.empty()) continue;
    for (const Slice& slice : slices_to_read(whole)) {
      std::vector<float> values(slice.size());
      file.read(name, slice, values);
    }
  }
}

void try_manifest(std::string_view input, const fs::path& folder) {
  const std::string text = resealed(std::string(input));
  put(manifest_path(folder), text);
  const proto::Manifest manifest = read_manifest_alone(folder);
  const std::vector<LogicalTensor> tensors = logical_tensors(manifest.model());
  for (const proto::StoredTensor& stored : manifest.tensors()) {
    const auto tensor = std::ranges::find(tensors, stored.name(), &LogicalTensor::name);
    int64_t held = 0;
    for (const proto::Shard& shard : stored.shards()) held += extent_of(shard).size();
    ensure(tensor != tensors.end() && held == tensor->whole().size(),
           "the shards do not add up to the model");
  }

  const fs::path checkpoint = with_shards(folder, manifest.format_version());
  put(manifest_path(checkpoint), text);
  const auto model = open_checkpoint(checkpoint);
  for (const LogicalTensor& tensor : tensors) {
    if (tensor.whole().size() > kMostValuesRead) continue;
    for (const Slice& slice : slices_to_read(tensor.whole())) {
      std::vector<float> values(slice.size());
      model->read(slice == tensor.whole() ? State::weight : State::second_moment, {tensor, slice}, values);
    }
  }
}

void try_peft(std::string_view input, const fs::path& /*folder*/) {
  ModelSpec model = huggingface::parse_config(R"({"model_type": "gpt2", "n_layer": 1})").model;
  const proto::LoraConfig lora = huggingface::parse_peft_config(input).lora;
  *model.mutable_lora() = settle_lora(model, lora);
  const std::string exported = huggingface::write_peft_config(model, "base");
  ensure(proto::differences(lora, huggingface::parse_peft_config(exported).lora).empty(),
         "{}reads back as another adapter", exported);
}

void try_huggingface(std::string_view input, const fs::path& /*folder*/) {
  huggingface::Description description = huggingface::parse_config(input);
  if (description.model.layers() > 8) return;  // more of the same, only slower
  int64_t values = 0;
  for (const auto& tensor : huggingface::file_tensors(*description.family, description.model))
    values += tensor.joined().size();
  ensure(values == count_parameters(description.model), "the file's tensors do not add up to the model");

  description.family = &huggingface::family_for(description.model);
  const std::string exported = huggingface::write_config(description, DType::float32);
  try {
    ensure(!architecture_change(description.model, huggingface::parse_config(exported).model),
           "{}reads back as another model", exported);
  } catch (const InputError& fault) {
    throw Error("{}does not read back: {}", exported, fault.what());
  }
}

}  // namespace kerf::fuzz

#include "checkpoint/peft_folder.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "checkpoint/huggingface_folder.h"
#include "core/error.h"
#include "core/hub_cache.h"
#include "core/input_limits.h"
#include "model/lora.h"

namespace kerf {
namespace {

huggingface::PeftConfig read_peft_config(const fs::path& named) {
  const fs::path folder = locate(named);
  const fs::path path = folder / kPeftConfigName;
  for (const std::string_view name : {kPeftConfigName, kPeftWeightsName}) {
    if (fs::exists(folder / name)) continue;
    throw InputError(
        "model.lora.from={} has no {}; it takes a folder from PEFT or from kerf export --adapter{}",
        named.string(), name, advice_on_hub_name(named));
  }
  const std::string text = read_file_under(path, int64_t{16} << 20, "an adapter's config");
  try {
    return huggingface::parse_peft_config(text);
  } catch (const InputError& fault) {
    throw InputError("cannot use {}: {}", path.string(), fault.what());
  }
}

}  // namespace

PeftFolder::PeftFolder(const fs::path& folder, const ModelSpec& base)
    : config_(read_peft_config(folder)), file_(locate(folder) / kPeftWeightsName) {
  std::set<std::string> unused;
  for (const auto& [name, entry] : file_.entries()) unused.insert(name);
  for (const huggingface::PeftModule& module : huggingface::peft_modules(base)) {
    if (unused.erase(module.name_of('A')) + unused.erase(module.name_of('B')) == 0) continue;
    for (const LogicalTensor& part : module.weight.parts) {
      if (const auto target = lora_target_of(part)) config_.lora.add_targets(*target);
    }
  }
  const std::string path = file_.path().string();
  if (!unused.empty()) {
    throw InputError(
        "{} has the tensor {}, which adapts no matrix of this model's blocks; is it for another base, or for "
        "the embedding or head too?",
        path, printable(*unused.begin()));
  }
  if (config_.lora.targets().empty()) throw InputError("{} has no tensors", path);

  ModelSpec model = base;
  *model.mutable_lora() = config_.lora = settle_lora(base, config_.lora);
  tensors_ = huggingface::peft_tensors(model);
  for (const huggingface::FileTensor& tensor : tensors_) {
    const auto entry = file_.entries().find(tensor.name);
    if (entry == file_.entries().end())
      throw InputError("{} lacks the tensor {}; kerf adapts a matrix in all of the base's layers, or in none",
                       path, tensor.name);
    if (entry->second.shape != tensor.shape()) {
      throw InputError(
          "{}: {} has the shape [{}], but this base and its rank imply [{}]; is it for another base?", path,
          tensor.name, fmt::join(entry->second.shape, ", "), fmt::join(tensor.shape(), ", "));
    }
    file_.check(tensor.name, tensor.shape());
    for (size_t part = 0; part < tensor.parts.size(); ++part)
      place_of_[tensor.parts[part].name] = {&tensor, part};
  }
}

void PeftFolder::read(const Piece& piece, std::span<float> out) const {
  const auto [tensor, part] = place_of_.at(piece.tensor.name);
  read_part(file_, *tensor, part, piece.slice, out);
}

}  // namespace kerf

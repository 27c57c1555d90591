#include "checkpoint/huggingface_folder.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <list>
#include <set>

#include "checkpoint/safetensors.h"
#include "checkpoint/tokenizer_files.h"
#include "core/error.h"
#include "core/hub_cache.h"
#include "core/input_limits.h"
#include "model/huggingface/config.h"
#include "model/huggingface/tensors.h"

namespace kerf {
namespace {

using huggingface::FileTensor;

constexpr int64_t kDescriptionLimit = int64_t{16} << 20;
constexpr int64_t kShardIndexLimit = int64_t{128} << 20;

huggingface::Description read_description(const fs::path& path) {
  const fs::path folder = path.parent_path();
  const std::string text = read_file_under(path, kDescriptionLimit, "a model's config");
  try {
    huggingface::Description description = huggingface::parse_config(text);
    if (TokenizerFiles::has_vocabulary_in(folder)) description.tokenizer.set_kind("external");
    return description;
  } catch (const InputError& fault) {
    throw InputError("cannot use {}: {}", path.string(), fault.what());
  }
}

std::set<fs::path> weight_files(const fs::path& folder) {
  if (fs::exists(folder / "model.safetensors")) return {folder / "model.safetensors"};
  const fs::path index_path = folder / "model.safetensors.index.json";
  if (!fs::exists(index_path)) {
    throw InputError("{} has neither model.safetensors nor an index of shards; kerf reads no other weights{}",
                     folder.string(), advice_on_snapshot(folder));
  }
  const std::string text = read_file_under(index_path, kShardIndexLimit, "an index of shards");
  const auto refuse = [&](const std::exception& fault) {
    throw InputError("cannot use {}: {}", index_path.string(), printable(fault.what()));
  };
  std::set<fs::path> files;
  try {
    check_json_nesting(text);
    const auto index = nlohmann::json::parse(text);
    for (const auto& entry : index.at("weight_map")) {
      const auto name = entry.get<std::string>();
      if (printable(name) != name) throw InputError("{} is no file's name", printable(name, 100));
      if (files.insert(folder / name).second && !fs::exists(folder / name))
        throw InputError("its shard {} does not exist{}", name, advice_on_snapshot(folder));
    }
  } catch (const nlohmann::json::exception& failure) {
    refuse(failure);
  } catch (const InputError& fault) {
    refuse(fault);
  }
  return files;
}

class HuggingFaceConfig : public StoredModel {
 public:
  explicit HuggingFaceConfig(const fs::path& path)
      : folder_(path.parent_path()), description_(read_description(path)) {}

  const fs::path& folder() const override { return folder_; }
  const ModelSpec& model() const override { return description_.model; }
  const proto::TokenizerInfo& tokenizer() const override { return description_.tokenizer; }
  bool is_multimodal() const override { return description_.is_multimodal; }

  void read(State /*state*/, const Piece& /*piece*/, std::span<float> /*out*/) override {
    throw Error("internal error: a config has no weights");
  }

 protected:
  const huggingface::Family& family() const { return *description_.family; }
  const std::optional<std::string>& quantization() const { return description_.quantization; }

  bool is_of_draft_layer(const std::string& name) const {
    const std::string_view layers = "model.layers.";
    int64_t layer = -1;
    if (name.starts_with(layers))
      std::from_chars(name.data() + layers.size(), name.data() + name.size(), layer);
    return Range{0, description_.draft_layers}.shifted(model().layers()).contains(layer);
  }

 private:
  fs::path folder_;
  huggingface::Description description_;
};

class HuggingFaceFolder final : public HuggingFaceConfig {
 public:
  explicit HuggingFaceFolder(const fs::path& folder) : HuggingFaceConfig(folder / "config.json") {
    if (const auto& method = quantization()) {
      throw InputError(
          "{} has a quantization_config ({}), and kerf cannot train quantized weights; use a copy in "
          "bfloat16",
          (folder / "config.json").string(), *method);
    }
    for (const fs::path& path : weight_files(folder)) {
      const SafetensorsReader& file = files_.emplace_back(path);
      for (const auto& [name, entry] : file.entries()) file_of_[name] = &file;
    }
    bool stacks_experts = false;
    for (const auto& [name, file] : file_of_) {
      if (huggingface::is_of_quantized_model(name))
        throw InputError(
            "{} has the tensor {}, so its weights are quantized, which kerf cannot train; use a copy in "
            "bfloat16",
            file->path().string(), printable(name));
      stacks_experts = stacks_experts || name.ends_with(".experts.down_proj");
    }
    tensors_ = huggingface::file_tensors(family(), model(), stacks_experts && model().experts() > 0);
    find_tensors();
  }

  void read(State state, const Piece& piece, std::span<float> out) override {
    ensure(state == State::weight, "a Hugging Face folder has no moments");
    for (const auto& [tensor, part] : places_of_.at(piece.tensor.name))
      read_part(*file_of_.at(tensor->name), *tensor, part, piece.slice, out);
  }

 private:
  // Gives each tensor the name that it has here, and checks that the files hold these and nothing else.
  void find_tensors() {
    const std::vector<std::string> head_names = huggingface::head_spellings(family());
    std::map<std::string, std::string> unused;  // stored names, by those of the text model
    for (const auto& [stored, file] : file_of_) {
      if (const auto name = is_multimodal() ? huggingface::name_in_text_model(stored) : stored)
        unused[*name] = stored;
    }
    const FileTensor* tied = nullptr;
    for (FileTensor& tensor : tensors_) {
      std::vector<std::string> names = huggingface::spellings(family(), tensor.name);
      if (model().tie_embeddings() && tensor.parts.front().name == "embedding.weight") {
        tied = &tensor;  // which some folders have only as the head
        names.insert(names.end(), head_names.begin(), head_names.end());
      }
      const auto name =
          std::ranges::find_if(names, [&](const std::string& each) { return unused.contains(each); });
      if (name == names.end() && tensor.expert == 0)
        throw InputError("{} lacks the tensor {}", folder().string(), tensor.name);
      tensor.name = tensor.expert == 0 ? unused.extract(*name).mapped() : (&tensor - 1)->name;
      file_of_.at(tensor.name)->check(tensor.name, tensor.shape());
      for (size_t part = 0; part < tensor.parts.size(); ++part)
        places_of_[tensor.parts[part].name].emplace_back(&tensor, part);
    }
    for (const auto& [name, stored] : unused) {
      if (tied != nullptr && std::ranges::count(head_names, name) > 0) {
        check_is_copy(stored, *tied);
      } else if (!huggingface::is_derived_buffer(name) && !is_of_draft_layer(name) &&
                 !file_of_.at(stored)->entries().at(stored).bytes.empty()) {
        throw InputError("{} has the tensor {}, which its config.json has no use for",
                         file_of_.at(stored)->path().string(), printable(stored));
      }
    }
  }

  // Some folders store a tied head beside the embedding. A few rows tell that from a head of its own.
  void check_is_copy(const std::string& head, const FileTensor& embedding) const {
    file_of_.at(head)->check(head, embedding.shape());
    constexpr int64_t kSamples = 16;
    for (int64_t sample = 0; sample < kSamples; ++sample) {
      const int64_t row = (embedding.joined().rows.size() - 1) * sample / (kSamples - 1);
      const auto row_of = [&](const std::string& name) {
        const Slice slice{{row, row + 1}, embedding.joined().cols};
        std::vector<float> values(slice.size());
        file_of_.at(name)->read(name, slice, values);
        return values;
      };
      if (row_of(head) == row_of(embedding.name)) continue;
      throw InputError(
          "{} has the tensor {}, which differs from the embedding that it is tied to; set "
          "tie_word_embeddings to false in config.json",
          folder().string(), head);
    }
  }

  std::vector<FileTensor> tensors_;
  // Of each logical tensor, as a part.
  std::map<std::string, std::vector<std::pair<const FileTensor*, size_t>>> places_of_;
  std::list<SafetensorsReader> files_;
  std::map<std::string, const SafetensorsReader*> file_of_;
};

}  // namespace

void read_part(const SafetensorsReader& file, const FileTensor& tensor, size_t part, const Slice& slice,
               std::span<float> out) {
  const Range cols = slice.cols;
  const std::vector<FileTensor::Run> runs = tensor.runs(part, slice.rows);
  // The runs of a transposed tensor may be single columns of the file, so all are read at once.
  std::vector<float> spanned;
  if (tensor.transposed && !runs.empty()) {
    const Range span{runs.front().place, runs.back().place + runs.back().rows.size()};
    std::vector<float> stored(span.size() * cols.size());
    file.read(tensor.name, {cols.shifted(tensor.expert * tensor.joined().cols.size()), span}, stored);
    spanned.resize(stored.size());
    huggingface::transpose(stored, cols.size(), spanned);
  }
  for (const auto& [rows, place] : runs) {
    const Range stored_rows =
        Range{place, place + rows.size()}.shifted(tensor.expert * tensor.joined().rows.size());
    const auto values = out.subspan((rows.begin - slice.rows.begin) * cols.size(), rows.size() * cols.size());
    if (tensor.transposed) {
      std::copy_n(spanned.begin() + (place - runs.front().place) * cols.size(), values.size(),
                  values.begin());
    } else if (tensor.row_length > 0) {
      std::vector<float> stored(tensor.joined().size());
      file.read(tensor.name, {{0, tensor.shape().front()}, {0, tensor.row_length}}, stored);
      std::copy_n(stored.begin() + place, values.size(), values.begin());
    } else {
      file.read(tensor.name, {stored_rows, cols}, values);
    }
  }
  if (tensor.shift != 0) {
    for (float& value : out) value += tensor.shift;
  }
}

std::unique_ptr<StoredModel> open_huggingface_config(const fs::path& path) {
  return std::make_unique<HuggingFaceConfig>(path);
}

std::unique_ptr<StoredModel> open_huggingface_folder(const fs::path& folder) {
  return std::make_unique<HuggingFaceFolder>(folder);
}

}  // namespace kerf

#include "checkpoint/huggingface_folder.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <list>
#include <set>

#include "checkpoint/safetensors.h"
#include "core/error.h"
#include "core/input_limits.h"
#include "model/huggingface/config.h"
#include "model/huggingface/tensors.h"

namespace kerf {
namespace {

using huggingface::FileTensor;

constexpr int64_t kDescriptionLimit = int64_t{16} << 20;
constexpr int64_t kShardIndexLimit = int64_t{128} << 20;

huggingface::Description read_description(const fs::path& folder) {
  const fs::path path = folder / "config.json";
  const std::string text = read_file_under(path, kDescriptionLimit, "a model's config");
  try {
    huggingface::Description description = huggingface::parse_config(text);
    for (const char* name : {"tokenizer.json", "tokenizer.model", "vocab.json"}) {
      if (fs::exists(folder / name)) description.tokenizer.set_kind("external");
    }
    return description;
  } catch (const InputError& fault) {
    throw InputError("cannot use {}: {}", path.string(), fault.what());
  }
}

std::set<fs::path> weight_files(const fs::path& folder) {
  if (fs::exists(folder / "model.safetensors")) return {folder / "model.safetensors"};
  const fs::path index_path = folder / "model.safetensors.index.json";
  if (!fs::exists(index_path)) {
    throw InputError("{} has neither model.safetensors nor an index of shards; kerf reads no other weights",
                     folder.string());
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
      files.insert(folder / name);
    }
  } catch (const nlohmann::json::exception& failure) {
    refuse(failure);
  } catch (const InputError& fault) {
    refuse(fault);
  }
  return files;
}

class HuggingFaceFolder final : public StoredModel {
 public:
  explicit HuggingFaceFolder(const fs::path& folder)
      : folder_(folder),
        description_(read_description(folder)),
        tensors_(huggingface::file_tensors(*description_.family, description_.model)) {
    for (const fs::path& path : weight_files(folder)) {
      const SafetensorsReader& file = files_.emplace_back(path);
      for (const auto& [name, entry] : file.entries()) file_of_[name] = &file;
    }
    find_tensors();
  }

  const fs::path& folder() const override { return folder_; }
  const ModelSpec& model() const override { return description_.model; }
  const proto::TokenizerInfo& tokenizer() const override { return description_.tokenizer; }

  void read(State state, const Piece& piece, std::span<float> out) override {
    ensure(state == State::weight, "a Hugging Face folder has no moments");
    const auto [tensor, part] = place_of_.at(piece.tensor.name);
    read_part(*file_of_.at(tensor->name), *tensor, part, piece.slice, out);
  }

 private:
  // Gives each tensor the name that it has here, and checks that the files hold these and nothing else.
  void find_tensors() {
    const std::vector<std::string> head_names = huggingface::head_spellings(*description_.family);
    auto unused = file_of_;
    const FileTensor* tied = nullptr;
    for (FileTensor& tensor : tensors_) {
      std::vector<std::string> names = huggingface::spellings(*description_.family, tensor.name);
      if (model().tie_embeddings() && tensor.parts.front().name == "embedding.weight") {
        tied = &tensor;  // which some folders have only as the head
        names.insert(names.end(), head_names.begin(), head_names.end());
      }
      const auto name =
          std::ranges::find_if(names, [&](const std::string& each) { return unused.contains(each); });
      if (name == names.end()) throw InputError("{} lacks the tensor {}", folder_.string(), tensor.name);
      tensor.name = *name;
      unused.erase(tensor.name);
      file_of_.at(tensor.name)->check(tensor.name, tensor.shape());
      for (size_t part = 0; part < tensor.parts.size(); ++part)
        place_of_[tensor.parts[part].name] = {&tensor, part};
    }
    for (const auto& [name, file] : unused) {
      if (tied != nullptr && std::ranges::count(head_names, name) > 0) {
        check_is_copy(name, *tied);
      } else if (!huggingface::is_derived_buffer(name)) {
        throw InputError("{} has the tensor {}, which its config.json has no use for", file->path().string(),
                         printable(name));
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
          folder_.string(), head);
    }
  }

  fs::path folder_;
  huggingface::Description description_;
  std::vector<FileTensor> tensors_;
  std::map<std::string, std::pair<const FileTensor*, size_t>> place_of_;  // of each logical tensor, as a part
  std::list<SafetensorsReader> files_;
  std::map<std::string, const SafetensorsReader*> file_of_;
};

}  // namespace

void read_part(const SafetensorsReader& file, const FileTensor& tensor, size_t part, const Slice& slice,
               std::span<float> out) {
  const Range cols = slice.cols;
  for (const auto& [rows, place] : tensor.runs(part, slice.rows)) {
    const Range stored_rows{place, place + rows.size()};
    const auto values = out.subspan((rows.begin - slice.rows.begin) * cols.size(), rows.size() * cols.size());
    if (tensor.transposed) {
      std::vector<float> stored(values.size());
      file.read(tensor.name, {cols, stored_rows}, stored);
      huggingface::transpose(stored, cols.size(), values);
    } else {
      file.read(tensor.name, {stored_rows, cols}, values);
    }
  }
  if (tensor.shift != 0) {
    for (float& value : out) value += tensor.shift;
  }
}

std::unique_ptr<StoredModel> open_huggingface_folder(const fs::path& folder) {
  return std::make_unique<HuggingFaceFolder>(folder);
}

}  // namespace kerf

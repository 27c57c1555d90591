#include "model/huggingface/tensors.h"

#include <algorithm>
#include <array>
#include <map>

#include "core/error.h"
#include "model/stage.h"

namespace kerf::huggingface {
namespace {

// A logical name is [layers.N.]site.kind.
struct Address {
  std::string layer;  // ".N.", or empty
  std::string site;
  std::string kind;  // ".weight" or ".bias"
};

Address address_of(const std::string& name) {
  const size_t kind = name.rfind('.');
  const size_t site = name.rfind('.', kind - 1) + 1;
  const size_t layer = std::min(site, name.find('.'));
  return {name.substr(layer, site - layer), name.substr(site, kind - site), name.substr(kind)};
}

const Name& name_in(const Naming& naming, const ModelSpec& model, const std::string& site) {
  for (const Name& name : naming.names) {
    if (name.ours == site && (name.applies == nullptr || name.applies(model))) return name;
  }
  throw Error("internal error: transformers has no name for {}", site);
}

}  // namespace

std::vector<FileTensor::Run> FileTensor::runs(size_t part, Range rows) const {
  if (share) {
    const Range run = intersect(rows, *share);
    return run.empty() ? std::vector<Run>() : std::vector<Run>{{run, run.begin - share->begin}};
  }
  int64_t before = 0;
  for (size_t i = 0; i < part; ++i) before += parts[i].shape.front() / groups;
  const int64_t own = parts[part].shape.front() / groups;
  const int64_t round = joined().rows.size() / groups;
  std::vector<Run> found;
  for (int64_t group = rows.begin / own; group * own < rows.end; ++group) {
    const Range run = intersect(rows, {group * own, (group + 1) * own});
    found.push_back({run, group * round + before + run.begin - group * own});
  }
  return found;
}

Slice FileTensor::joined() const {
  int64_t rows = 0;
  for (const LogicalTensor& part : parts) rows += part.shape.front();
  return parts.front().rows({0, share ? share->size() : rows});
}

std::vector<int64_t> FileTensor::shape() const {
  if (row_length > 0) return {joined().size() / row_length, row_length};
  std::vector<int64_t> sizes = parts.front().shape;
  sizes.front() = joined().rows.size();
  if (transposed) std::ranges::reverse(sizes);
  return sizes;
}

std::vector<FileTensor> file_tensors(const Family& family, const ModelSpec& model) {
  const Naming& naming = family.naming;
  std::vector<FileTensor> tensors;
  std::map<std::string, size_t> index_of;
  for (const LogicalTensor& logical : logical_tensors(model)) {
    const auto [layer, site, kind] = address_of(logical.name);
    const Name& known = name_in(naming, model, site);
    const std::string module = fmt::format("{}{}{}{}", site == "head" ? "" : naming.prefix,
                                           layer.empty() ? "" : naming.layers, layer, known.theirs);
    if (known.heads == Name::Heads::modules) {
      for (int64_t head = 0; head < logical.shape.front() / model.head_dim(); ++head) {
        tensors.push_back({.name = fmt::format("{}.{}{}", module, head, kind),
                           .parts = {logical},
                           .share = Range{head, head + 1}.scaled(model.head_dim())});
      }
      continue;
    }
    const std::string name = module + kind;
    const auto [place, is_new] = index_of.emplace(name, tensors.size());
    if (is_new) tensors.push_back({name});
    FileTensor& tensor = tensors[place->second];
    tensor.parts.push_back(logical);
    std::ranges::sort(tensor.parts, {}, [&](const LogicalTensor& part) {
      return &name_in(naming, model, address_of(part.name).site);
    });
    tensor.groups = is_new || !naming.interleaves ? 1 : model.kv_heads();
    tensor.row_length = known.heads == Name::Heads::rows ? model.head_dim() : 0;
    tensor.transposed = naming.conv1d && !layer.empty() && !logical.is_vector();
    tensor.shift = naming.gain_minus_one && site.ends_with("norm") && kind == ".weight" ? 1 : 0;
  }
  return tensors;
}

std::vector<std::string> spellings(const Family& family, const std::string& name) {
  // A model saved without its head has no prefix.
  if (name.starts_with(family.naming.prefix)) return {name, name.substr(family.naming.prefix.size())};
  return {name, "lm_head" + name.substr(name.rfind('.'))};
}

std::vector<std::string> head_spellings(const Family& family) {
  return spellings(family, fmt::format("{}.weight", name_in(family.naming, {}, "head").theirs));
}

std::optional<std::string> name_in_text_model(const std::string& name) {
  // As published, and as some versions of transformers save it.
  constexpr std::string_view kWhole = "model.";
  constexpr std::string_view kText = "language_model.";
  const std::string inner = name.starts_with(kWhole) ? name.substr(kWhole.size()) : name;
  if (inner.starts_with("vision_tower.") || inner.starts_with("multi_modal_projector.")) return std::nullopt;
  return inner.starts_with(kText) ? inner.substr(kText.size()) : name;
}

bool is_derived_buffer(std::string_view name) {
  constexpr std::array kEndings{"rotary_emb.inv_freq", "rotary_emb.cos_cached", "rotary_emb.sin_cached",
                                ".attn.bias",          ".attention.bias",       ".masked_bias",
                                "decoder.version"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

void transpose(std::span<const float> in, int64_t rows, std::span<float> out) {
  constexpr int64_t kBand = 16;  // rows at a time, so that each cache line of `out` is filled at once
  const int64_t cols = std::ssize(in) / rows;
  for (int64_t band = 0; band < rows; band += kBand) {
    for (int64_t col = 0; col < cols; ++col) {
      for (int64_t row = band; row < std::min(rows, band + kBand); ++row)
        out[col * rows + row] = in[row * cols + col];
    }
  }
}

}  // namespace kerf::huggingface

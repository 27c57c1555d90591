#include "model/huggingface/tensors.h"

#include <algorithm>
#include <array>
#include <map>

#include "core/error.h"
#include "model/stage.h"

namespace kerf::huggingface {
namespace {

// A logical name is [layers.N.][experts.E.]site.kind.
struct Address {
  std::string layer;  // ".N.", or empty
  std::string site;   // for an expert, as a Name has it
  std::string kind;   // ".weight" or ".bias"
  std::optional<int> expert;
};

Address address_of(const std::string& name, bool stacks_experts) {
  constexpr std::string_view kExperts = "experts.";
  const size_t kind = name.rfind('.');
  const size_t site = name.rfind('.', kind - 1) + 1;
  const size_t layer = std::min(site, name.find('.'));
  const size_t experts = std::min(site, name.find(kExperts));
  Address address{name.substr(layer, experts - layer), name.substr(site, kind - site), name.substr(kind)};
  if (experts == site) return address;
  address.site.insert(0, stacks_experts ? "stacked." : kExperts);
  address.expert = std::stoi(name.substr(experts + kExperts.size()));
  return address;
}

const Name& name_in(const Naming& naming, const ModelSpec& model, const Address& address) {
  const std::string whole = address.site + address.kind;
  for (const Name& name : naming.names) {
    if ((name.ours == address.site || name.ours == whole) && (name.applies == nullptr || name.applies(model)))
      return name;
  }
  throw Error("internal error: transformers has no name for {}", address.site);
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
  if (stacked > 0) sizes.insert(sizes.begin(), stacked);
  return sizes;
}

std::vector<FileTensor> file_tensors(const Family& family, const ModelSpec& model, bool stacks_experts) {
  const Naming& naming = family.naming;
  stacks_experts = stacks_experts || naming.transposes_experts;
  std::vector<FileTensor> tensors;
  std::map<std::pair<std::string, int>, size_t> index_of;  // by name and expert
  for (const LogicalTensor& logical : logical_tensors(model)) {
    const Address address = address_of(logical.name, stacks_experts);
    const auto& [layer, site, kind, expert] = address;
    const Name& known = name_in(naming, model, address);
    const std::string module =
        fmt::format("{}{}{}{}", site == "head" ? "" : naming.prefix, layer.empty() ? "" : naming.layers,
                    layer, fmt::format(fmt::runtime(known.theirs), expert.value_or(0)));
    if (known.heads == Name::Heads::modules) {
      for (int64_t head = 0; head < logical.shape.front() / model.head_dim(); ++head) {
        tensors.push_back({.name = fmt::format("{}.{}{}", module, head, kind),
                           .parts = {logical},
                           .share = Range{head, head + 1}.scaled(model.head_dim())});
      }
      continue;
    }
    const std::string name = known.ours == site ? module + kind : module;
    const auto [place, is_new] = index_of.emplace(std::pair(name, expert.value_or(0)), tensors.size());
    if (is_new) tensors.push_back({name});
    FileTensor& tensor = tensors[place->second];
    tensor.parts.push_back(logical);
    std::ranges::sort(tensor.parts, {}, [&](const LogicalTensor& part) {
      return &name_in(naming, model, address_of(part.name, stacks_experts));
    });
    tensor.groups = is_new || !naming.interleaves || expert ? 1 : model.kv_heads();
    tensor.row_length = known.heads == Name::Heads::rows ? model.head_dim() : 0;
    tensor.transposed = naming.conv1d && !layer.empty() && !logical.is_vector();
    tensor.shift = naming.gain_minus_one && site.ends_with("norm") && kind == ".weight" ? 1 : 0;
    tensor.stays_float32 = site == "choice";  // its steps are far smaller than bfloat16's
    if (!expert || !stacks_experts) continue;
    tensor.stacked = model.experts();
    tensor.expert = *expert;
    tensor.transposed = naming.transposes_experts;
    if (naming.transposes_experts && !is_new) tensor.groups = model.expert_width();
  }
  return tensors;
}

std::vector<std::string> spellings(const Family& family, const std::string& name) {
  // transformers 5 has its own name for Mixtral's experts, and reads either.
  constexpr std::string_view kOld = ".block_sparse_moe.";
  if (const size_t at = name.find(kOld); at != std::string::npos) {
    std::vector<std::string> names = spellings(family, std::string(name).replace(at, kOld.size(), ".mlp."));
    names.insert(names.begin(), {name, name.substr(family.naming.prefix.size())});
    return names;
  }
  // A model saved without its head has no prefix.
  if (name.starts_with(family.naming.prefix)) return {name, name.substr(family.naming.prefix.size())};
  return {name, "lm_head" + name.substr(name.rfind('.'))};
}

std::vector<std::string> head_spellings(const Family& family) {
  return spellings(family, fmt::format("{}.weight", name_in(family.naming, {}, {.site = "head"}).theirs));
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

bool is_of_quantized_model(std::string_view name) {
  constexpr std::array kEndings{"_proj_blocks",  "_proj_scales",   ".weight_scale_inv",
                                ".weight_scale", ".weight_packed", ".qweight",
                                ".absmax"};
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

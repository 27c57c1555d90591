#include "model/sizing_notes.h"

#include <fmt/core.h>

#include <cmath>

#include "core/units.h"
#include "model/sizing.h"
#include "model/stage.h"

namespace kerf {
namespace {

struct UsualRange {
  double least;
  double most;

  bool has(double value) const { return least <= value && value <= most; }
};

// Small models that train well range much wider than large ones.
UsualRange usual_aspect_ratios(int64_t count) {
  if (count >= 1'000'000'000) return {100, 200};
  return count >= 10'000'000 ? UsualRange{16, 256} : UsualRange{4, 512};
}

}  // namespace

std::vector<std::string> sizing_notes(const proto::ModelConfig& asked, const ModelSpec& model) {
  std::vector<std::string> notes;
  const ParameterCounts counts = parameter_counts(model);
  const int64_t count = counts.total;
  const auto note_miss = [&](const char* key, int64_t wanted, int64_t got) {
    if (wanted == 0 ||
        std::abs(static_cast<double>(got) / static_cast<double>(wanted) - 1) <= kCountTolerance)
      return;
    notes.push_back(
        fmt::format("model.{} asks for {}, but the nearest shape that the other keys allow has {}", key,
                    format_count(wanted), format_count(got)));
  };
  note_miss("params", asked.params(), count);
  note_miss("active_params", asked.active_params(), counts.active);
  constexpr double kMostEmbeddingShare = 0.75;
  const int64_t embeddings =
      int64_t{model.vocab()} * model.embedding_width() * (model.tie_embeddings() ? 1 : 2);
  if (const double share = static_cast<double>(embeddings) / static_cast<double>(count);
      asked.has_params() && share > kMostEmbeddingShare) {
    notes.push_back(fmt::format(
        "the embeddings take {:.0f}% of the budget, and leave {} for {} of width {}; raise model.params, "
        "{}or use a smaller vocabulary than {}",
        std::floor(100 * share), format_count(count - embeddings), counted(model.layers(), "layer"),
        model.width(), model.tie_embeddings() ? "" : "set model.tie_embeddings=true, ", model.vocab()));
  }

  const double width = model.width();
  const double aspect_ratio = width / model.layers();
  const double meant = asked.has_aspect_ratio() ? asked.aspect_ratio() : kUsualAspectRatio;
  // Rounding to whole layers and heads is kerf's own doing, and no reason for a note.
  const bool is_near_meant = UsualRange{meant / 1.5, meant * 1.5}.has(aspect_ratio);
  const bool was_rounded = is_near_meant && (asked.has_params() || asked.has_active_params() ||
                                             !asked.has_layers() || !asked.has_width());
  if (asked.has_aspect_ratio() && !is_near_meant) {
    notes.push_back(fmt::format("model.aspect_ratio asks for {}, but the other keys lead to {:.4g}", meant,
                                aspect_ratio));
  }
  if (const UsualRange usual = usual_aspect_ratios(counts.active);
      !usual.has(aspect_ratio) && !(was_rounded && usual.has(meant))) {
    notes.push_back(fmt::format(
        "the aspect ratio, width / layers, is {:.4g}: unusually {}, as {} to {} is usual at this size",
        aspect_ratio, aspect_ratio < usual.least ? "deep" : "wide", usual.least, usual.most));
  }
  if (model.experts() > 1 && model.experts_per_token() == 1 && model.renormalize_scores())
    notes.emplace_back(
        "model.renormalize_scores makes a lone expert's weight constant, so only the balance loss trains the "
        "router");
  if (const double ratio = active_ffn_width(model) / width; !UsualRange{1, 10}.has(ratio))
    notes.push_back(fmt::format("{} / width is {:.3g}, which is unusual: most have 1 to 10",
                                model.experts() > 0 ? "the active experts' width" : "ffn_width", ratio));
  if (const double ratio = model.heads() * model.head_dim() / width; !UsualRange{0.5, 2}.has(ratio)) {
    notes.push_back(
        fmt::format("heads x head_dim / width is {:.3g}, which is unusual: most have about 1", ratio));
  }
  // Small models often read bytes, and 2^18 ids are about 250k.
  if (!UsualRange{count >= 100'000'000 ? 30'000.0 : 0.0, 270'000}.has(model.vocab())) {
    notes.push_back(
        fmt::format("a vocabulary of {} is unusual at this size: most have 30k to 50k for one language, up "
                    "to 250k for many",
                    model.vocab()));
  }
  return notes;
}

}  // namespace kerf

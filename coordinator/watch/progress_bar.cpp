#include "coordinator/watch/progress_bar.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/units.h"

namespace kerf {

ProgressBar::ProgressBar(std::string label, WriteLine write_line, int descriptor)
    : label_(std::move(label)), write_line_(std::move(write_line)), terminal_(descriptor) {}

ProgressBar::~ProgressBar() {
  if (shown_seconds_ > 0) terminal_.erase_bar();
}

void ProgressBar::update_at(double seconds, int64_t done, int64_t total) {
  const double share = total > 0 ? std::min(1.0, static_cast<double>(done) / static_cast<double>(total)) : 0;
  const double pause = terminal_.is_live() ? 0.1 : share - shown_share_ >= 0.1 ? 5 : 300;
  if (seconds - shown_seconds_ < pause) return;
  shown_seconds_ = seconds;
  shown_share_ = share;
  std::string figures = total > 0
                            ? fmt::format("{}% of {}", static_cast<int>(100 * share), format_bytes(total))
                            : format_bytes(done) + " so far";
  if (share > 0) {
    figures += fmt::format(", {}/s, {} left",
                           format_bytes(static_cast<int64_t>(static_cast<double>(done) / seconds)),
                           format_duration(seconds * (1 - share) / share));
  }
  terminal_.is_live() ? terminal_.draw_bar(label_, share, figures)
                      : write_line_(fmt::format("{}: {}", label_, figures));
}

}  // namespace kerf

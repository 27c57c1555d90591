#include "coordinator/progress_bar.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>
#include <tuple>
#include <utility>

#include "core/units.h"

namespace kerf {
namespace {

constexpr std::string_view kEraseRestOfLine = "\x1b[K";

std::string_view variable_or_empty(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// A terminal that has gone is no reason to stop the task.
void write_to_terminal(int descriptor, const std::string& text) {
  std::ignore = ::write(descriptor, text.data(), text.size());
}

}  // namespace

ProgressBar::ProgressBar(std::string label, WriteLine write_line, int descriptor)
    : label_(std::move(label)),
      write_line_(std::move(write_line)),
      descriptor_(descriptor),
      is_live_(::isatty(descriptor) != 0 && variable_or_empty("TERM") != "dumb"),
      has_colour_(variable_or_empty("NO_COLOR").empty()) {}

ProgressBar::~ProgressBar() {
  if (is_live_ && shown_seconds_ > 0) write_to_terminal(descriptor_, "\r" + std::string(kEraseRestOfLine));
}

void ProgressBar::update_at(double seconds, int64_t done, int64_t total) {
  const double share = total > 0 ? std::min(1.0, static_cast<double>(done) / static_cast<double>(total)) : 0;
  const double pause = is_live_ ? 0.1 : share - shown_share_ >= 0.1 ? 5 : 300;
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
  is_live_ ? draw(share, figures) : write_line_(fmt::format("{}: {}", label_, figures));
}

// It keeps within one row, as a line that wraps cannot be drawn over.
void ProgressBar::draw(double share, const std::string& figures) const {
  constexpr int kWidestFigures = 44;
  winsize window{};
  const int columns =
      ::ioctl(descriptor_, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80;
  const int cells = std::min(40, columns - static_cast<int>(label_.size()) - kWidestFigures - 5);
  std::string line = figures.substr(0, columns - 1);
  if (cells >= 5) {
    const int filled = static_cast<int>(share * cells);
    line = fmt::format("{} [{}{}{}{}] {}", label_, has_colour_ ? "\x1b[32m" : "", std::string(filled, '#'),
                       has_colour_ ? "\x1b[0m" : "", std::string(cells - filled, '-'),
                       figures.substr(0, kWidestFigures));
  }
  write_to_terminal(descriptor_, fmt::format("\r{}{}", line, kEraseRestOfLine));
}

}  // namespace kerf

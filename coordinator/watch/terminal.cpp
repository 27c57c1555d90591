#include "coordinator/watch/terminal.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <tuple>

#include "core/file.h"
#include "parallel/mpi/mpirun.h"

namespace kerf {
namespace {

constexpr std::string_view kEraseRestOfLine = "\x1b[K";

std::string_view variable_or_empty(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Open MPI gives a rank a terminal for its output, wherever that then goes.
bool is_under_mpirun() {
  return !variable_or_empty("OMPI_COMM_WORLD_RANK").empty();
}

bool mpirun_marks_lines() {
  return !variable_or_empty("OMPI_MCA_orte_tag_output").empty() ||
         !variable_or_empty("OMPI_MCA_orte_timestamp_output").empty();
}

int columns_of(int descriptor) {
  winsize window{};
  if (::ioctl(descriptor, TIOCGWINSZ, &window) != 0) return 0;
  return window.ws_col > 0 ? window.ws_col : 80;
}

}  // namespace

Terminal::Terminal(int descriptor)
    : descriptor_(descriptor),
      shown_on_(is_under_mpirun() && !mpirun_marks_lines() ? terminal_of_mpirun(descriptor) : ""),
      is_live_(columns() > 0 && variable_or_empty("TERM") != "dumb"),
      has_colour_(is_live_ && variable_or_empty("NO_COLOR").empty()) {}

int Terminal::columns() const {
  if (!is_under_mpirun()) return columns_of(descriptor_);
  const int screen = ::open(shown_on_.c_str(), O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  if (screen < 0) return 0;
  const int count = columns_of(screen);
  ::close(screen);
  return count;
}

std::string Terminal::painted(std::string_view text, Colour colour) const {
  if (!has_colour_ || colour == Colour::none) return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(colour), text);
}

// A terminal that has gone is no reason to stop the task.
void Terminal::write(const std::string& text) const {
  if (is_live_) std::ignore = ::write(descriptor_, text.data(), text.size());
}

// It keeps within one row, as a line that wraps cannot be drawn over.
void Terminal::draw_bar(std::string_view label, double share, std::string_view figures) const {
  if (!is_live_) return;
  constexpr int kWidestFigures = 44;
  const int width = std::max(1, columns());
  const int cells = std::min(40, width - static_cast<int>(label.size()) - kWidestFigures - 5);
  std::string line(figures.substr(0, width - 1));
  if (cells >= 5) {
    const int filled = static_cast<int>(share * cells);
    line = fmt::format("{} [{}{}] {}", label, painted(std::string(filled, '#'), Colour::green),
                       std::string(cells - filled, '-'), figures.substr(0, kWidestFigures));
  }
  write(fmt::format("\r{}{}", line, kEraseRestOfLine));
}

void Terminal::erase_bar() const {
  write(fmt::format("\r{}", kEraseRestOfLine));
}

}  // namespace kerf

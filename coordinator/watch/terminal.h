#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kerf {

// As terminals number them.
enum class Colour : uint8_t { none = 0, bold = 1, red = 31, green = 32, yellow = 33, cyan = 36 };

// Where one of the process's output streams ends up, which may or may not be a person's screen.
class Terminal {
 public:
  explicit Terminal(int descriptor);

  // Whether a line can be drawn over.
  bool is_live() const { return is_live_; }
  // The text as it is, unless this is live and NO_COLOR is not set.
  std::string painted(std::string_view text, Colour colour) const;

  // These do nothing unless it is live. The cursor stays on the bar's row.
  void draw_bar(std::string_view label, double share, std::string_view figures) const;
  void erase_bar() const;

 private:
  // 0 for anything but a terminal.
  int columns() const;
  void write(const std::string& text) const;

  int descriptor_;
  std::string shown_on_;  // under mpirun, the path of its own such stream, if that is known
  bool is_live_;
  bool has_colour_;
};

}  // namespace kerf

#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "coordinator/watch/terminal.h"
#include "core/stopwatch.h"

namespace kerf {

// How many bytes of a long task are done. A terminal gets a live bar, which is erased at the end. Anything
// else gets a few plain lines, and none for a task of a few seconds.
class ProgressBar {
 public:
  using WriteLine = std::function<void(const std::string&)>;

  // `descriptor` is where a terminal is looked for: by default, standard error.
  ProgressBar(std::string label, WriteLine write_line, int descriptor = 2);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // Cheap enough to call however often.
  void update(int64_t done, int64_t total) { update_at(stopwatch_.seconds(), done, total); }
  void update_at(double seconds, int64_t done, int64_t total);

 private:
  std::string label_;
  WriteLine write_line_;
  Terminal terminal_;
  Stopwatch stopwatch_;
  double shown_seconds_ = 0;
  double shown_share_ = 0;
};

}  // namespace kerf

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "coordinator/watch/backlog.h"
#include "coordinator/watch/terminal.h"
#include "core/file.h"

namespace spdlog {
class logger;  // NOLINT(readability-identifier-naming)
}

namespace kerf {

// Timestamped lines, on standard output and at the end of a file. Any thread may write them, and waits for
// neither. A line's first word says what it is about, and on a terminal gives it its colour.
class Log {
 public:
  struct Bar {
    double share = 0;
    std::string figures;
  };

  explicit Log(const fs::path& path);
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log();

  void write(std::string_view line) const;
  // In the file alone: an error reaches the terminal on standard error, once, from main.
  void record_error(std::string_view message) const;
  // Waits until the file has the lines so far.
  void finish_file() const { for_file_.finish(); }
  // On a terminal, it stays under the lines.
  void show(std::optional<Bar> bar) const;

 private:
  void record(const std::string& line) const;
  void draw_bar() const;

  std::shared_ptr<spdlog::logger> file_;
  std::shared_ptr<spdlog::logger> screen_;
  Terminal terminal_;
  mutable std::optional<Bar> bar_;  // for the screen's backlog alone
  mutable Backlog for_file_;
  mutable Backlog for_screen_;
};

// Any rank may call this. The two sides of a cut link both do, and the log gets the first one's report.
void record_hang(const fs::path& log, std::string_view report);

}  // namespace kerf

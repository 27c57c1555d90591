#include "coordinator/watch/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <utility>

#include "core/error.h"
#include "core/input_limits.h"
#include "parallel/hang_report.h"

namespace kerf {
namespace {

template <class Sink, class... Arguments>
std::shared_ptr<spdlog::logger> make_logger(const char* pattern, const Arguments&... arguments) {
  auto logger = std::make_shared<spdlog::logger>("kerf", std::make_shared<Sink>(arguments...));
  logger->set_pattern(pattern);
  logger->set_error_handler([](const std::string& /*message*/) {});  // a full disk is the saves' to report
  logger->flush_on(spdlog::level::info);
  return logger;
}

std::shared_ptr<spdlog::logger> make_file_logger(const fs::path& path) try {
  return make_logger<spdlog::sinks::basic_file_sink_st>("%Y-%m-%d %H:%M:%S  %v", path.string());
} catch (const spdlog::spdlog_ex& failure) {
  throw InputError("cannot write to the run's folder: {}", failure.what());
}

Colour colour_of(std::string_view line) {
  static const std::map<std::string_view, Colour> colours{
      {"start", Colour::bold},   {"stop", Colour::bold},   {"done", Colour::bold},
      {"summary", Colour::bold}, {"rewind", Colour::bold}, {"eval", Colour::cyan},
      {"saved", Colour::green},  {"note", Colour::yellow}, {"spike", Colour::yellow},
      {"slow", Colour::yellow},  {"skipped", Colour::red}, {"failed", Colour::red},
      {"damage", Colour::red}};
  const auto found = colours.find(line.substr(0, line.find(' ')));
  return found != colours.end() ? found->second : Colour::none;
}

}  // namespace

Log::Log(const fs::path& path)
    : file_(make_file_logger(path)),
      screen_(make_logger<spdlog::sinks::stdout_sink_mt>("%H:%M:%S  %v")),
      terminal_(STDOUT_FILENO) {}

Log::~Log() {
  show(std::nullopt);
}

void Log::record(const std::string& line) const {
  for_file_.add(
      [this, line, now = spdlog::log_clock::now()] { file_->log(now, {}, spdlog::level::info, line); });
}

void Log::write(std::string_view line) const {
  std::string shown = printable_lines(line);
  // So that no user's text can pass for a line of its own.
  for (size_t end = shown.find('\n'); end != std::string::npos; end = shown.find('\n', end + 1))
    shown.insert(end + 1, "  | ");
  record(shown);
  for_screen_.add([this, shown, now = spdlog::log_clock::now()] {
    if (bar_) terminal_.erase_bar();
    screen_->log(now, {}, spdlog::level::info, terminal_.painted(shown, colour_of(shown)));
    draw_bar();
  });
}

void Log::record_error(std::string_view message) const {
  record("error   " + printable_lines(message));
}

void Log::show(std::optional<Bar> bar) const {
  if (!terminal_.is_live()) return;
  for_screen_.add([this, next = std::move(bar)] {
    if (bar_ && !next) terminal_.erase_bar();
    bar_ = next;
    draw_bar();
  });
}

void Log::draw_bar() const {
  if (bar_) terminal_.draw_bar("training", bar_->share, bar_->figures);
}

void record_hang(const fs::path& log, std::string_view report) {
  const File file(log, File::Mode::read);
  ::flock(file.descriptor(), LOCK_EX);  // where the file system allows it
  const int64_t size = file.size();
  std::string tail(std::min<int64_t>(size, 4096), '\0');
  file.read_at(size - std::ssize(tail), std::as_writable_bytes(std::span(tail)));
  const size_t earlier = tail.rfind(kHangMark);
  if (earlier == std::string::npos || tail.find('\n', earlier) + 1 < tail.size())
    Log(log).record_error(report);
}

}  // namespace kerf

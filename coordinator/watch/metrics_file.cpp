#include "coordinator/watch/metrics_file.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <fstream>
#include <utility>

#include "proto/json.h"

namespace kerf {

MetricsFile::MetricsFile(const fs::path& path, int last_kept_step,
                         const std::function<void(int, double)>& on_loss)
    : file_(path, File::Mode::append) {
  std::ifstream rows(path, std::ios::binary);
  uintmax_t read = 0;
  uintmax_t kept = 0;
  for (std::string line; std::getline(rows, line) && !rows.eof();) {
    read += line.size() + 1;
    const auto row = nlohmann::json::parse(line, nullptr, false);
    if (!row.contains("step")) continue;  // damage among the kept rows costs no row after it
    if (row["step"] > last_kept_step) break;
    if (on_loss && row["step"].is_number() && row.contains("loss"))
      on_loss(row["step"], row["loss"].is_number() ? row["loss"].get<double>() : std::nan(""));
    kept = read;
  }
  fs::resize_file(path, kept);
  written_ = static_cast<int64_t>(kept);
}

void MetricsFile::write_waiting() const {
  if (waiting_.empty()) return;
  try {
    if (file_.size() > written_) fs::resize_file(file_.path(), written_);
    file_.write(waiting_);
  } catch (const std::exception&) {
    std::error_code next_time;
    fs::resize_file(file_.path(), written_, next_time);  // no reader should meet half a row
    throw;
  }
  written_ += std::ssize(std::exchange(waiting_, {}));
}

void MetricsFile::append(const proto::StepReport& row) const {
  backlog_.add([this, line = proto::to_json(row) + "\n"] {
    const std::lock_guard lock(mutex_);
    waiting_ += line;
    write_waiting();
  });
}

void MetricsFile::sync() const {
  backlog_.finish();
  {
    const std::lock_guard lock(mutex_);
    write_waiting();
  }
  file_.sync();
}

}  // namespace kerf

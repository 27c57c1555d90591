#include "coordinator/report/runs.h"

#include <unistd.h>

#include <algorithm>

#include "checkpoint/manifest.h"
#include "core/error.h"
#include "core/file_names.h"
#include "core/input_limits.h"
#include "core/units.h"

namespace kerf {
namespace {

void check_is_run(const RunFolder& run) {
  const std::string shown = printable(run.root().string());
  std::error_code failure;
  if (const fs::directory_iterator listing(run.root(), failure); failure)
    throw InputError("cannot open the run folder {}: {}", shown, failure.message());
  for (const fs::path& sign : {run.metrics(), run.plan(), run.checkpoints()}) {
    if (fs::exists(sign, failure)) return;
  }
  if (fs::exists(manifest_path(run.root()), failure))
    throw InputError("{} is a checkpoint; name the run's folder, which has metrics.jsonl", shown);
  throw InputError("{} is not a run folder: it has no metrics.jsonl, plan.json or checkpoints", shown);
}

// Or is that very file, under any name.
bool lies_within(fs::path inner, const fs::path& outer) {
  for (std::error_code absent; !fs::equivalent(inner, outer, absent); inner = inner.parent_path()) {
    if (!inner.has_relative_path()) return false;
  }
  return true;
}

fs::path last_parts(const fs::path& path, int count) {
  const fs::path whole = (fs::absolute(path) / "").lexically_normal().parent_path();
  fs::path parts;
  for (auto part = whole.end(); part != whole.begin() && count > 0; --count) {
    --part;
    parts = parts.empty() ? *part : *part / parts;
  }
  return parts;
}

std::string short_name(const RunFolder& run, const std::vector<RunFolder>& all) {
  for (int count = 1;; ++count) {
    const fs::path name = last_parts(run.root(), count);
    const auto shares_it = [&](const RunFolder& other) { return last_parts(other.root(), count) == name; };
    if (name.is_absolute() || std::ranges::count_if(all, shares_it) == 1) return name.string();
  }
}

void take_history(ReportedRun& run) {
  const fs::path metrics = run.folder.metrics();
  if (std::error_code absent; !fs::exists(metrics, absent)) return;
  run.history = read_history(metrics);
  if (run.history.unusable_lines == 0) return;
  if (run.history.steps == 0)
    throw InputError("no line of {} is a step's metrics", printable(metrics.string()));
  run.stored.notes.push_back(fmt::format("left out of metrics.jsonl, as damaged or out of order: {}",
                                         counted(run.history.unusable_lines, "line")));
}

}  // namespace

std::vector<RunFolder> find_runs(const std::vector<std::string>& paths) {
  std::vector<RunFolder> runs;
  for (const std::string& path : paths) {
    check_is_run(RunFolder(path));
    if (std::ranges::none_of(runs, [&](const RunFolder& run) { return fs::equivalent(run.root(), path); }))
      runs.emplace_back(path);
  }
  return runs;
}

void check_page_path(const fs::path& page, const std::vector<RunFolder>& runs) {
  const std::string shown = printable(page.string());
  // No file of any run has such a name.
  if (!has_extension(page, ".html") && !has_extension(page, ".htm"))
    throw InputError("--out {} must end in .html", shown);
  std::error_code failure;
  const fs::path folder = fs::canonical(fs::absolute(page).parent_path() / ".", failure);
  if (failure) throw InputError("cannot write --out {}: {}", shown, failure.message());
  for (const RunFolder& run : runs) {
    // Any of these may be a link to elsewhere.
    for (const fs::path& own : {run.checkpoints(), run.prepared(), run.metrics(), run.log()}) {
      if (!lies_within(folder / page.filename(), own)) continue;
      throw InputError("--out {} lies in what the run {} has stored; put it elsewhere", shown,
                       printable(run.root().string()));
    }
  }
  const fs::file_status status = fs::status(page, failure);
  if (!fs::status_known(status)) throw InputError("cannot write --out {}: {}", shown, failure.message());
  if (fs::exists(status) && !fs::is_regular_file(status))
    throw InputError("--out {} is there already, and is not a file", shown);
  if (fs::exists(status) && !fs::is_empty(page) &&
      read_head(page, 1024).find("<title>kerf report</title>") == std::string::npos)
    throw InputError(
        "--out {} is there already, and is no report of kerf's; move it away, or choose another name", shown);
  if (::access(folder.c_str(), W_OK | X_OK) != 0)
    throw InputError("cannot write --out {}: {}", shown, std::generic_category().message(errno));
}

std::vector<ReportedRun> read_runs(const std::vector<RunFolder>& folders) {
  std::vector<ReportedRun> runs;
  for (const RunFolder& folder : folders) {
    runs.push_back({folder, short_name(folder, folders), read_stored_job(folder)});
    take_history(runs.back());
  }
  return runs;
}

}  // namespace kerf

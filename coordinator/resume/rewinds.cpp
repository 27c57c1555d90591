#include "coordinator/resume/rewinds.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <fstream>

#include "checkpoint/manifest.h"
#include "coordinator/resume/data_cursors.h"
#include "coordinator/watch/metrics_file.h"
#include "core/error.h"

namespace kerf {

// For its JSON form, which must be in Range's own namespace.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Range, begin, end)

namespace {

struct Rewind {
  int to = 0;
  Range skipped_steps;  // empty: none
  Range skipped_samples;
  std::string order;  // in which the samples have those numbers
  bool done = false;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Rewind, to, skipped_steps, skipped_samples, order, done)

std::vector<Rewind> read_rewinds(const RunFolder& run) {
  if (!fs::exists(run.rewinds())) return {};
  try {
    return nlohmann::json::parse(read_file(run.rewinds())).get<std::vector<Rewind>>();
  } catch (const nlohmann::json::exception& fault) {
    throw InputError(
        "cannot use {}: {}; mend it, or remove it to keep only the skips that the checkpoint has",
        run.rewinds().string(), fault.what());
  }
}

void write_rewinds(const RunFolder& run, const std::vector<Rewind>& rewinds) {
  write_atomically(run.rewinds(), nlohmann::json(rewinds).dump(1) + "\n");
}

int step_of(const fs::path& checkpoint) {
  return step_in_name(checkpoint).value_or(0);
}

void require_checkpoint(const RunFolder& run, int step) {
  std::vector<int> steps;
  for (const fs::path& checkpoint : run.committed_checkpoints()) steps.push_back(step_of(checkpoint));
  if (std::ranges::count(steps, step) == 0) {
    throw InputError("{} has no checkpoint of step {}; it has {}", run.root().string(), step,
                     steps.empty() ? "none at all" : fmt::format("those of {}", fmt::join(steps, ", ")));
  }
  read_manifest(run.checkpoint(step));
}

bool has_steps_after(const RunFolder& run, int step) {
  std::ifstream rows(run.metrics());
  for (std::string line; std::getline(rows, line);) {
    const auto row = nlohmann::json::parse(line, nullptr, false);
    if (row.contains("step") && row["step"] > step) return true;
  }
  return run.newest_checkpoint() != run.checkpoint(step);
}

void find_skipped_samples(const RunFolder& run, Rewind& rewind) {
  const Range steps = rewind.skipped_steps;
  if (steps.begin <= rewind.to) {
    throw InputError(
        "step {} cannot be skipped, as the checkpoint of step {} has learned from it; go back further",
        steps.begin, rewind.to);
  }
  const proto::DataCursor first = cursor_of_step(run, static_cast<int>(steps.begin));
  const proto::DataCursor last = cursor_of_step(run, static_cast<int>(steps.end - 1));
  rewind.order = sample_order(first);
  rewind.skipped_samples = {next_samples(first).begin, next_samples(last).end};
  if (rewind.order != sample_order(last) || rewind.skipped_samples.empty())
    throw InputError("the data changed between steps {} and {}; skip steps on one side of that", steps.begin,
                     steps.end - 1);
}

}  // namespace

std::vector<std::string> rewind_run(const RunFolder& run, int to, std::optional<Range> skipped_steps) {
  std::vector<std::string> lines = finish_rewind(run);
  require_checkpoint(run, to);
  std::vector<Rewind> rewinds = read_rewinds(run);
  Rewind rewind{.to = to, .skipped_steps = skipped_steps.value_or(Range{})};
  // By now those steps stand for later samples, which a repeated command must not skip too.
  const bool is_repeat =
      !rewinds.empty() && rewinds.back().to == to && rewinds.back().skipped_steps == rewind.skipped_steps;
  if ((is_repeat || !skipped_steps) && !has_steps_after(run, to)) {
    if (lines.empty()) {
      lines.push_back(fmt::format("{} is at step {} already{}", run.root().string(), to,
                                  skipped_steps ? ", with those samples left out" : ""));
    }
    return lines;
  }
  if (skipped_steps) find_skipped_samples(run, rewind);
  cursor_of_step(run, to + 1);  // what would stop it half way stops it here
  rewinds.push_back(rewind);
  write_rewinds(run, rewinds);
  for (std::string& line : finish_rewind(run)) lines.push_back(std::move(line));
  return lines;
}

// Each part can be done again.
std::vector<std::string> finish_rewind(const RunFolder& run) {
  std::vector<Rewind> rewinds = read_rewinds(run);
  if (rewinds.empty() || rewinds.back().done) return {};
  Rewind& rewind = rewinds.back();
  std::vector<std::string> lines{fmt::format("rewound {} to step {}", run.root().string(), rewind.to)};

  proto::DataCursor cursor = cursor_of_step(run, rewind.to + 1);
  apply_skips(run, sample_order(cursor), *cursor.mutable_start());
  record_cursor(run, cursor);
  if (!rewind.skipped_steps.empty()) {
    lines.push_back(fmt::format("left out samples {} to {}, which were those of steps {} to {}",
                                rewind.skipped_samples.begin, rewind.skipped_samples.end - 1,
                                rewind.skipped_steps.begin, rewind.skipped_steps.end - 1));
  }

  const std::string name = fmt::format("rewind-{}", rewinds.size());
  for (const fs::path& checkpoint : run.committed_checkpoints()) {
    if (step_of(checkpoint) > rewind.to)
      lines.push_back("set aside " + run.set_aside(checkpoint, name).string());
  }
  if (has_steps_after(run, rewind.to)) {
    fs::path copy = run.aside() / fmt::format("metrics.{}.jsonl", name);
    const std::string rows = read_file(run.metrics());
    // Numbers start again if rewinds.json is removed.
    while (fs::exists(copy) && read_file(copy) != rows) copy.replace_extension(".again.jsonl");
    make_folder(run.aside());
    sync_path(run.checkpoints());
    write_atomically(copy, rows);
    MetricsFile(run.metrics(), rewind.to).sync();
    lines.push_back("set aside the metrics as they were, in " + copy.string());
  }
  rewind.done = true;
  write_rewinds(run, rewinds);
  return lines;
}

void apply_skips(const RunFolder& run, const std::string& order, proto::Progress& progress) {
  for (const Rewind& rewind : read_rewinds(run)) {
    if (rewind.order == order) leave_out(progress, rewind.skipped_samples);
  }
}

}  // namespace kerf

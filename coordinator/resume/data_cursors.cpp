#include "coordinator/resume/data_cursors.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <fstream>

#include "checkpoint/manifest.h"
#include "core/checksum.h"
#include "core/error.h"
#include "data/dataset.h"
#include "proto/json.h"

namespace kerf {
namespace {

// Oldest first. Training does not depend on them, so a damaged line only loses itself.
std::vector<proto::DataCursor> read_cursors(const RunFolder& run) {
  std::vector<proto::DataCursor> cursors;
  std::ifstream lines(run.reading());
  for (std::string line; std::getline(lines, line);) {
    proto::DataCursor cursor;
    if (!google::protobuf::util::JsonStringToMessage(line, &cursor).ok() ||
        cursor.config().data().seq_len() <= 0)
      continue;
    if (!cursor.config().data().has_bos())
      upgrade_reading_rules(*cursor.mutable_config(), *cursor.mutable_tokenizer());
    cursors.push_back(std::move(cursor));
  }
  return cursors;
}

bool has_other_tokens(const proto::DataCursor& cursor, const proto::DataCursor& later) {
  return later.train_fingerprint() != cursor.train_fingerprint() ||
         (cursor.has_train_digest() && later.train_digest() != cursor.train_digest());
}

proto::DataCursor advanced(proto::DataCursor cursor, int steps_done) {
  proto::Progress& start = *cursor.mutable_start();
  for (; start.step() < steps_done; start.set_step(start.step() + 1))
    start.set_samples(next_samples(cursor).end);
  start.set_step(steps_done);
  return cursor;
}

}  // namespace

std::string sample_order(const proto::DataCursor& cursor) {
  const proto::Config& config = cursor.config();
  std::string order = fmt::format(
      "{} tokens in samples of {}, {}", cursor.train_tokens(), config.data().seq_len(),
      config.data().shuffle() ? fmt::format("shuffled by seed {}", config.train().seed()) : "in order");
  const bool has_start = cursor.start().has_blend_start();
  if (has_start || weights_of(config.data().train()).size() > 1)
    order += ", blend " + cursor.train_fingerprint();
  if (has_start)
    order += " from " + to_hexadecimal(checksum_of(proto::to_json(cursor.start().blend_start())));
  return order;
}

void leave_out(proto::Progress& progress, Range samples) {
  auto& all = *progress.mutable_skipped_samples();
  const auto range_of = [](const proto::SkippedSamples& skipped) {
    return Range{skipped.begin(), skipped.end()};
  };
  if (std::ranges::count(all, samples, range_of) > 0) return;
  proto::SkippedSamples& added = *all.Add();
  added.set_begin(samples.begin);
  added.set_end(samples.end);
  std::sort(all.begin(), all.end(), [&](const auto& a, const auto& b) { return range_of(a) < range_of(b); });
}

void record_cursor(const RunFolder& run, const proto::DataCursor& cursor) {
  const int step = cursor.start().step();
  std::vector<proto::DataCursor> cursors = read_cursors(run);
  std::erase_if(cursors, [&](const proto::DataCursor& each) { return each.start().step() >= step; });
  if (cursors.empty() || proto::to_json(advanced(cursors.back(), step)) != proto::to_json(cursor))
    cursors.push_back(cursor);
  std::string lines;
  for (const proto::DataCursor& each : cursors) lines += proto::to_json(each) + "\n";
  if (!fs::exists(run.reading()) || read_file(run.reading()) != lines) write_atomically(run.reading(), lines);
}

proto::DataCursor cursor_of_step(const RunFolder& run, int step) {
  std::vector<proto::DataCursor> cursors = read_cursors(run);
  if (const auto newest = run.newest_checkpoint(); newest && cursors.empty())
    cursors.push_back(cursor_at(read_manifest(*newest)));
  if (cursors.empty())
    throw InputError("{} is not the folder of a run that has started", run.root().string());

  const auto after = std::ranges::find_if(
      cursors, [&](const proto::DataCursor& each) { return each.start().step() >= step; });
  if (after == cursors.begin()) {
    throw InputError(
        "{} has no record of step {}; if the run is a branch, ask the one that it came from, and if not, "
        "restore that file",
        run.reading().string(), step);
  }
  proto::DataCursor cursor = advanced(*(after - 1), step - 1);
  for (auto later = after; later != cursors.end(); ++later) {
    if (has_other_tokens(cursor, *later)) continue;
    *cursor.mutable_config()->mutable_data()->mutable_validation() = later->config().data().validation();
    *cursor.mutable_config()->mutable_data()->mutable_train() = later->config().data().train();
    *cursor.mutable_prepared() = later->prepared();
  }
  return cursor;
}

std::vector<int> steps_before_new_data(const RunFolder& run) {
  const std::vector<proto::DataCursor> cursors = read_cursors(run);
  std::vector<int> steps;
  for (size_t i = 1; i < cursors.size(); ++i) {
    if (has_other_tokens(cursors[i - 1], cursors[i])) steps.push_back(cursors[i].start().step());
  }
  return steps;
}

}  // namespace kerf

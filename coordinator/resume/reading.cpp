#include "coordinator/resume/reading.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "checkpoint/manifest.h"
#include "core/checksum.h"
#include "core/error.h"
#include "data/dataset.h"
#include "data/next_samples.h"
#include "proto/json.h"

namespace kerf {
namespace {

proto::Job reading_in(const proto::Job& job) {
  proto::Job reading;
  proto::Config& config = *reading.mutable_config();
  *config.mutable_data() = job.config().data();
  config.mutable_train()->set_batch(job.config().train().batch());
  config.mutable_train()->set_seed(job.config().train().seed());
  *reading.mutable_start() = job.start();
  reading.mutable_start()->clear_skipped_steps();
  reading.mutable_start()->clear_skipped_in_a_row();
  reading.set_train_tokens(job.train_tokens());
  if (job.has_train_fingerprint()) reading.set_train_fingerprint(job.train_fingerprint());
  if (job.has_train_digest()) reading.set_train_digest(job.train_digest());
  *reading.mutable_file_digests() = job.file_digests();
  *reading.mutable_tokenizer() = job.tokenizer();
  if (job.has_tokenizer_path()) reading.set_tokenizer_path(job.tokenizer_path());
  if (job.has_end_of_document()) reading.set_end_of_document(job.end_of_document());
  *reading.mutable_prepared() = job.prepared();
  return reading;
}

// Oldest first. Training does not depend on them, so a damaged line only loses itself.
std::vector<proto::Job> read_readings(const RunFolder& run) {
  std::vector<proto::Job> readings;
  std::ifstream lines(run.reading());
  for (std::string line; std::getline(lines, line);) {
    proto::Job reading;
    if (!google::protobuf::util::JsonStringToMessage(line, &reading).ok() ||
        reading.config().data().seq_len() <= 0)
      continue;
    if (!reading.config().data().has_bos())
      upgrade_reading_rules(*reading.mutable_config(), *reading.mutable_tokenizer());
    readings.push_back(std::move(reading));
  }
  return readings;
}

bool has_other_tokens(const proto::Job& reading, const proto::Job& later) {
  return later.train_fingerprint() != reading.train_fingerprint() ||
         (reading.has_train_digest() && later.train_digest() != reading.train_digest());
}

proto::Job advanced(proto::Job reading, int steps_done) {
  proto::Progress& start = *reading.mutable_start();
  for (int step = start.step(); step < steps_done; ++step) start.set_samples(samples_of(reading).end);
  start.set_step(steps_done);
  return reading;
}

}  // namespace

proto::Job reading_at(const proto::Manifest& manifest) {
  proto::Job job;
  *job.mutable_config() = manifest.config();
  *job.mutable_start() = manifest.progress();
  *job.mutable_tokenizer() = manifest.tokenizer();
  job.set_train_tokens(manifest.train_tokens());
  job.set_train_fingerprint(manifest.train_fingerprint());
  return reading_in(job);
}

std::string sample_order(const proto::Job& reading) {
  const proto::Config& config = reading.config();
  std::string order = fmt::format(
      "{} tokens in samples of {}, {}", reading.train_tokens(), config.data().seq_len(),
      config.data().shuffle() ? fmt::format("shuffled by seed {}", config.train().seed()) : "in order");
  const bool has_start = reading.start().has_blend_start();
  if (has_start || weights_of(config.data().train()).size() > 1)
    order += ", blend " + reading.train_fingerprint();
  if (has_start)
    order += " from " + to_hexadecimal(checksum_of(proto::to_json(reading.start().blend_start())));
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

void record_reading(const RunFolder& run, const proto::Job& job) {
  const int step = job.start().step();
  std::vector<proto::Job> readings = read_readings(run);
  std::erase_if(readings, [&](const proto::Job& reading) { return reading.start().step() >= step; });
  const proto::Job reading = reading_in(job);
  if (readings.empty() || proto::to_json(advanced(readings.back(), step)) != proto::to_json(reading))
    readings.push_back(reading);
  std::string lines;
  for (const proto::Job& each : readings) lines += proto::to_json(each) + "\n";
  if (!fs::exists(run.reading()) || read_file(run.reading()) != lines) write_atomically(run.reading(), lines);
}

proto::Job reading_of_step(const RunFolder& run, int step) {
  std::vector<proto::Job> readings = read_readings(run);
  if (const auto newest = run.newest_checkpoint(); newest && readings.empty())
    readings.push_back(reading_at(read_manifest(*newest)));
  if (readings.empty())
    throw InputError("{} is not the folder of a run that has started", run.root().string());

  const auto after =
      std::ranges::find_if(readings, [&](const proto::Job& each) { return each.start().step() >= step; });
  if (after == readings.begin()) {
    throw InputError("{} has no record of step {}; if it is a branch, ask the run that it came from",
                     run.root().string(), step);
  }
  proto::Job reading = advanced(*(after - 1), step - 1);
  for (auto later = after; later != readings.end(); ++later) {
    if (has_other_tokens(reading, *later)) continue;
    *reading.mutable_config()->mutable_data()->mutable_validation() = later->config().data().validation();
    *reading.mutable_config()->mutable_data()->mutable_train() = later->config().data().train();
    *reading.mutable_prepared() = later->prepared();
  }
  return reading;
}

std::vector<int> steps_before_new_data(const RunFolder& run) {
  const std::vector<proto::Job> readings = read_readings(run);
  std::vector<int> steps;
  for (size_t i = 1; i < readings.size(); ++i) {
    if (has_other_tokens(readings[i - 1], readings[i])) steps.push_back(readings[i].start().step());
  }
  return steps;
}

Range samples_of(const proto::Job& reading) {
  return next_samples(reading.start(), reading.config().train().batch());
}

}  // namespace kerf

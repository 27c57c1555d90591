#include "coordinator/resume/reading_place.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.h"
#include "data/samples.h"

namespace kerf {
namespace {

struct Epochs {
  int64_t tokens;
  int64_t seq_len;

  int64_t samples() const { return std::max<int64_t>(1, samples_among(tokens, seq_len)); }
};

// The count of samples that is in the same epoch as `consumed` was, and as many tokens into it.
int64_t carried(int64_t consumed, Epochs before, Epochs now) {
  const int64_t within = ceil_div(consumed % before.samples() * before.seq_len, now.seq_len);
  return consumed / before.samples() * now.samples() + std::min(now.samples(), within);
}

std::vector<proto::SourceInfo> sources_of(const proto::Manifest& stored) {
  std::vector<proto::SourceInfo> sources(stored.train_sources().begin(), stored.train_sources().end());
  if (!sources.empty()) return sources;
  sources.emplace_back().set_tokens(stored.train_tokens());
  sources.back().set_fingerprint(stored.train_fingerprint());
  return sources;
}

std::string order_warning(const proto::Config& before, const proto::Config& now) {
  if (!before.data().shuffle() && !now.data().shuffle()) return "";
  return "; the order is new, so this epoch will repeat some text and miss some";
}

std::string find_places_in_blend(const proto::Manifest& stored, const DataMatch& data_match,
                                 proto::Job& job) {
  const proto::Config& before = stored.config();
  const proto::Config& now = job.config();
  const std::vector<proto::SourceInfo> sources = sources_of(stored);
  const std::vector<double> weights = weights_of(before.data().train());
  if (weights.size() != sources.size() || std::ranges::max(weights) <= 0)
    throw InputError("the checkpoint {} does not describe its sources", job.resume_from());
  const std::vector<int64_t> consumed =
      consumed_before(stored.progress().samples(), Blend(weights), stored.progress().blend_start());

  proto::BlendStart start;
  start.set_sample(stored.progress().samples());
  for (const std::optional<int> origin : data_match.origins) {
    const int64_t tokens = origin ? sources[*origin].tokens() : 0;
    start.add_consumed(
        origin ? carried(consumed[*origin], {tokens, before.data().seq_len()}, {tokens, now.data().seq_len()})
               : 0);
  }
  *job.mutable_start()->mutable_blend_start() = start;
  const bool is_same_order = before.data().seq_len() == now.data().seq_len() &&
                             before.data().shuffle() == now.data().shuffle() &&
                             before.train().seed() == now.train().seed();
  const auto fresh = std::ranges::count(data_match.origins, std::optional<int>());
  return fmt::format("of the sources, reading goes on where it was in {}, and starts afresh in {}{}",
                     std::ssize(data_match.origins) - fresh, fresh,
                     is_same_order ? "" : order_warning(before, now));
}

}  // namespace

DataMatch match_data(const proto::Manifest& stored, const Mixture& training, const proto::Job& job) {
  const bool was_blend = !stored.train_sources().empty();
  if (!was_blend && !training.is_blend() && !stored.progress().has_blend_start()) {
    return {stored.train_tokens() < training.tokens() &&
            training.sources.front().fingerprint(stored.train_tokens()) == stored.train_fingerprint()};
  }
  DataMatch data_match;
  std::vector<proto::SourceInfo> unclaimed = sources_of(stored);
  for (int i = 0; i < std::ssize(training.sources); ++i) {
    const Corpus& corpus = training.sources[i];
    const auto is_same = [&](const proto::SourceInfo& source) {
      if (source.tokens() != corpus.size()) return false;
      if (was_blend && training.is_blend()) return source.fingerprint() == job.train_sources(i).fingerprint();
      return source.fingerprint() ==
             corpus.fingerprint(corpus.size(),
                                was_blend ? Mixture::kWindowsOfASource : Corpus::kFingerprintWindows);
    };
    const auto found = std::ranges::find_if(unclaimed, is_same);
    data_match.origins.emplace_back();
    if (found == unclaimed.end()) continue;
    data_match.origins.back() = static_cast<int>(found - unclaimed.begin());
    found->set_tokens(-1);
  }
  return data_match;
}

std::string find_place(const proto::Manifest& stored, const DataMatch& data_match, proto::Job& job) {
  if (!data_match.origins.empty()) return find_places_in_blend(stored, data_match, job);
  const proto::DataConfig& before = stored.config().data();
  const proto::DataConfig& now = job.config().data();
  proto::Progress& start = *job.mutable_start();
  const bool keeps_its_place = stored.train_tokens() == job.train_tokens() ||
                               (data_match.has_grown && !before.shuffle() && !now.shuffle());
  if (!keeps_its_place) {
    start.set_samples(0);
    return "reading starts at the first sample of the new data";
  }
  const Epochs old_epochs{stored.train_tokens(), before.seq_len()};
  const int64_t epoch = start.samples() / old_epochs.samples() + 1;
  start.set_samples(carried(start.samples(), old_epochs, {job.train_tokens(), now.seq_len()}));
  return fmt::format("reading goes on at sample {}, as many tokens into epoch {} as at the checkpoint{}",
                     start.samples(), epoch, order_warning(stored.config(), job.config()));
}

}  // namespace kerf

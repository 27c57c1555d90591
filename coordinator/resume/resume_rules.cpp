#include "coordinator/resume/resume_rules.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <set>

#include "coordinator/config/optimizer_keys.h"
#include "coordinator/resume/data_cursors.h"
#include "core/error.h"
#include "core/file_names.h"
#include "model/learning_rate.h"
#include "model/spec.h"
#include "model/switches.h"
#include "parallel/layout.h"
#include "proto/fields.h"

namespace kerf {
namespace {

struct FoundChange {
  std::string text;
  std::optional<proto::Change> needs;  // none: it is free
};

std::string describe_change(const proto::Difference& difference) {
  constexpr size_t kLongestShown = 1000;  // a blend's list may fill pages
  if (difference.before.size() + difference.after.size() > kLongestShown)
    return difference.key + " has changed since the checkpoint";
  return fmt::format("{} was {} at the checkpoint, and is now {}", difference.key, difference.before,
                     difference.after);
}

// Paths are free, since the data is judged by what it holds.
std::optional<proto::Change> permission_for(const std::string& key) {
  if (is_among(key, {"train.batch", "train.first_batch", "train.ramp_steps"})) return proto::CHANGE_BATCH;
  if (key.starts_with("optimizer.") ||
      is_among(key, {"train.z_loss", "train.balance_loss", "train.balance_rate"}))
    return proto::CHANGE_RATE;
  if (key == "data.seq_len" || key == "data.shuffle" || key == "data.mask_documents" || key == "train.seed")
    return proto::CHANGE_DATA;
  return std::nullopt;
}

// Whether the key is left to its default now, and had its default's value at the checkpoint. Then it differs
// only because another key does.
bool merely_follows(const std::string& key, bool is_by_ratio, const proto::Config& stored,
                    const proto::OptimizerConfig& asked) {
  if (!key.starts_with("optimizer.")) return false;
  const auto* field = proto::OptimizerConfig::descriptor()->FindFieldByName(key.substr(key.find('.') + 1));
  const auto& access = *proto::OptimizerConfig::GetReflection();
  if ((field->has_default_value() && !is_by_ratio) || access.HasField(asked, field)) return false;
  proto::Config refilled = stored;
  access.ClearField(refilled.mutable_optimizer(), field);
  if (is_by_ratio) refilled.mutable_optimizer()->set_warmup_ratio(asked.warmup_ratio());
  fill_optimizer_keys(refilled);
  return proto::differences(stored, refilled).empty();
}

std::vector<FoundChange> find_changes(const proto::Manifest& stored, const ResumeRequest& request,
                                      const proto::Job& job) {
  const std::set<std::string> of_one_launch{"run.dir", "run.stop_after", "run.allow_change",
                                            "run.branch_from", "train.instruction_set"};
  std::vector<FoundChange> changes;
  for (const proto::Difference& difference : proto::differences(stored.config(), job.config())) {
    const std::string& key = difference.key;
    if (key.starts_with("parallel.") || of_one_launch.contains(key)) continue;
    if (!request.has_data && (key == "data.tokenizer" || key == "data.pack")) continue;
    const bool is_by_ratio = key == "optimizer.warmup_steps" && request.asked.optimizer().has_warmup_ratio();
    const int step = stored.progress().step();
    const bool warms_up_again = is_by_ratio && stored.config().optimizer().warmup_steps() <= step &&
                                step < job.config().optimizer().warmup_steps();
    const bool is_free =
        !warms_up_again && merely_follows(key, is_by_ratio, stored.config(), request.asked.optimizer());
    const std::string cause =
        is_by_ratio ? fmt::format(", by optimizer.warmup_ratio={}", request.asked.optimizer().warmup_ratio())
                    : "";
    changes.push_back({describe_change(difference) + cause, is_free ? std::nullopt : permission_for(key)});
  }
  if (!request.has_data) return changes;

  const auto add = [&](const std::string& text) { changes.push_back({text, proto::CHANGE_DATA}); };
  // In token files it changes no id, but where documents are masked.
  if (job.config().data().mask_documents() && stored.config().data().eod() != job.config().data().eod())
    add("data.eod has changed, and with it what is masked");
  if (stored.has_end_of_document() && job.has_end_of_document() &&
      stored.end_of_document() != job.end_of_document()) {
    add(fmt::format("documents ended with the id {} at the checkpoint, and now end with {}",
                    stored.end_of_document(), job.end_of_document()));
  }
  if (request.has_other_tokenizer)
    add(fmt::format("data.tokenizer={} differs from the tokenizer of the checkpoint",
                    job.config().data().tokenizer()));
  if (stored.train_tokens() != job.train_tokens()) {
    add(fmt::format("the training data had {} tokens at the checkpoint, and now has {}",
                    stored.train_tokens(), job.train_tokens()));
  } else if (stored.train_fingerprint() != job.train_fingerprint() ||
             (stored.has_train_digest() && stored.train_digest() != job.train_digest())) {
    add(fmt::format("the training data is as long as at the checkpoint, but has other tokens{}",
                    stored.train_sources().empty() && job.train_sources().empty() ? "" : " or weights"));
  }
  return changes;
}

void refuse_unasked(const std::vector<FoundChange>& changes, bool is_branch, const proto::Job& job) {
  const auto& listed = job.config().run().allow_change();
  std::set<int> needed(listed.begin(), listed.end());
  std::string lines;
  for (const auto& [text, needs] : changes) {
    // A new learning rate is what a branch is for.
    if (!needs || std::ranges::count(listed, *needs) > 0 || (is_branch && needs == proto::CHANGE_RATE))
      continue;
    needed.insert(*needs);
    lines += fmt::format("  {}\n", text);
  }
  if (lines.empty()) return;
  std::vector<std::string> words;
  words.reserve(needed.size());
  for (const int change : needed)
    words.push_back(proto::word_for(proto::Change_descriptor()->FindValueByNumber(change)));
  throw InputError("this run differs from its checkpoint {}:\n{}If that is meant, add run.allow_change={}",
                   job.resume_from(), lines, fmt::join(words, ","));
}

std::optional<std::string> describe_learning_rate_change(const proto::Manifest& stored,
                                                         const proto::Config& now) {
  const proto::Config& before = stored.config();
  const int step = stored.progress().step();
  const bool is_same = before.train().steps() == now.train().steps() &&
                       proto::differences(before.optimizer(), now.optimizer()).empty();
  if (is_same || step >= now.train().steps()) return std::nullopt;
  return fmt::format(
      "the learning rate was {:.3g} at step {}, and is {:.3g} at step {}{}",
      learning_rate(before.optimizer(), step, before.train().steps()), step,
      learning_rate(now.optimizer(), step + 1, now.train().steps()), step + 1,
      step == before.train().steps() ? "; the checkpoint that ended the old schedule is kept" : "");
}

}  // namespace

std::vector<std::string> apply_resume_rules(const proto::Manifest& stored, const ResumeRequest& request,
                                            proto::Job& job) {
  if (const auto change = architecture_change(stored.model(), job.model())) {
    throw InputError("{}, but the checkpoint {} has {}; a new model needs a new run.dir{}{}",
                     as_written(request.asked.model(), *change), job.resume_from(), change->before,
                     request.is_branch ? " and no run.branch_from" : "",
                     change->key == "vocab" || change->key.starts_with("rope.")
                         ? ", and can start from these weights with model.from"
                         : "");
  }
  if (!stored.config().model().has_from() && stored.model().init_std() != job.model().init_std()) {
    throw InputError("model.init_std={}, but the run of {} began with {}; a new start needs a new run.dir{}",
                     job.model().init_std(), job.resume_from(), stored.model().init_std(),
                     request.is_branch ? " and no run.branch_from" : "");
  }
  if (const auto before = stored.config().optimizer().kind(); before != job.config().optimizer().kind()) {
    throw InputError(
        "optimizer.kind={}, but the checkpoint {} has the moments of {}; another optimizer needs a new "
        "run.dir{}, and can start from these weights with model.from",
        proto::word_for(job.config().optimizer().kind()), job.resume_from(), proto::word_for(before),
        request.is_branch ? " and no run.branch_from" : "");
  }
  const std::vector<FoundChange> changes = find_changes(stored, request, job);
  std::vector<std::string> notes(changes.size());
  std::ranges::transform(changes, notes.begin(), &FoundChange::text);
  if (const auto jump = describe_learning_rate_change(stored, job.config())) notes.push_back(*jump);
  *job.mutable_start() = stored.progress();
  if (!stored.progress().has_tokens())
    job.mutable_start()->set_tokens(int64_t{stored.progress().step()} * stored.config().train().batch() *
                                    stored.config().data().seq_len());
  if (!request.has_data) return notes;
  if (request.has_length) refuse_unasked(changes, request.is_branch, job);

  if (sample_order(cursor_at(stored)) == sample_order(cursor_of(job))) {
    if (std::ranges::any_of(changes,
                            [](const FoundChange& change) { return change.needs == proto::CHANGE_DATA; }))
      notes.push_back(fmt::format("reading goes on at sample {}, in the same order", job.start().samples()));
    return notes;
  }
  notes.push_back(find_place(stored, request.data_match, job));
  for (const proto::SkippedSamples& skipped : stored.progress().skipped_samples()) {
    if (skipped.end() <= stored.progress().samples()) continue;
    notes.push_back(fmt::format("samples {} to {} of the old order are no longer left out", skipped.begin(),
                                skipped.end() - 1));
  }
  job.mutable_start()->clear_skipped_samples();
  return notes;
}

std::vector<std::string> layout_changes(const proto::ParallelConfig& stored,
                                        const proto::ParallelConfig& planned) {
  std::vector<std::string> notes;
  proto::ParallelConfig before;
  Layout::of(stored).write_to(before);  // for the keys that are newer than the checkpoint
  before.MergeFrom(stored);
  for (const proto::Difference& difference : proto::differences(before, planned)) {
    notes.push_back("parallel." + describe_change(difference));
  }
  return notes;
}

}  // namespace kerf

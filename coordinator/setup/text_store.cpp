#include "coordinator/setup/text_store.h"

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <optional>

#include "checkpoint/run_folder.h"
#include "coordinator/watch/progress_bar.h"
#include "core/checksum.h"
#include "core/units.h"

namespace kerf {

TextStore::TextStore(const proto::Config& config, TextWork work)
    : data_(config.data()),
      folder_(data_.has_prepared_dir() ? fs::path(data_.prepared_dir())
                                       : RunFolder(config.run().dir()).prepared()),
      work_(std::move(work)) {}

TextStore::~TextStore() {
  std::error_code left;
  for (const std::string& prefix : disposable_) {
    for (const std::string_view suffix :
         {std::string_view(".idx"), std::string_view(".bin"), kPreparedSuffix})
      fs::remove(prefix + std::string(suffix), left);
  }
  if (!data_.has_prepared_dir() && fs::is_directory(fs::symlink_status(folder_, left)))
    fs::remove(folder_, left);  // if empty
}

// The same for the same source and settings, so that a changed text replaces its old tokens.
std::string TextStore::prefix_for(const RawText& text, const Encoding& encoding) const {
  constexpr size_t kMostLetters = 40;
  const fs::path source = fs::weakly_canonical(fs::absolute(text.source.path()));
  const DataFile& first = text.files.front();
  std::string settings = fmt::format(
      "{}\n{}\n{}\n{}\n{}\n{}\n{}", source.string(), text.number, static_cast<int>(first.format), first.field,
      encoding.tokenizer.fingerprint(), encoding.end_of_document, encoding.skips_bad_lines);
  for (const int32_t id : encoding.start) settings += fmt::format("\n{}", id);
  if (first.examples != ExampleKind::none) settings += encoding.examples.settings();
  if (first.is_beside_train_split) settings += "\nheld out";  // the same source may be trained on too
  std::string name = source.filename().string().substr(0, kMostLetters);
  std::ranges::replace_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  return (folder_ / fmt::format("{}-{}", name, to_hexadecimal(checksum_of(settings)))).string();
}

std::string TextStore::store(const RawText& text, const TokenizerChoice& tokenizer, const proto::Job& job) {
  constexpr int64_t kMostDisposableTokens = 1 << 22;
  ProgressBar bar("prepare " + text.source.path(),
                  [](const std::string& line) { fmt::print(stderr, "{}\n", line); });
  std::optional<Pulse::Task> task;
  std::optional<Pulse::Overseeing> overseeing;
  if (work_.pulse != nullptr) {
    task.emplace(*work_.pulse, "preparing raw text");
    overseeing.emplace(*work_.pulse);
  }
  std::pair<int64_t, int64_t> latest;
  Encoding encoding = encoding_of(cursor_of(job), tokenizer.for_text(), work_.threads);
  encoding.examples.vocab = std::max(job.model().vocab(), tokenizer.vocab().value_or(0));
  encoding.on_progress = [&](int64_t done, int64_t total) {
    work_.check_stop();
    if (task && latest != std::pair{done, total}) work_.pulse->beat();
    latest = {done, total};
    bar.update(done, total);
  };
  std::string prefix = prefix_for(text, encoding);
  make_folder(folder_);
  const Preparation& made =
      preparations_.emplace_back(prepare_unless_fresh(text.files, encoding, tokenizer.name(), prefix));
  if (!made.is_reused && !data_.has_prepared_dir() && made.record.tokens() <= kMostDisposableTokens)
    disposable_.push_back(prefix);
  return prefix;
}

Dataset TextStore::open(const TokenizerChoice& tokenizer, proto::Job& job) {
  return open_dataset(
      data_, [&](const RawText& text) { return *job.add_prepared() = store(text, tokenizer, job); },
      job.tokenizer().start());
}

std::vector<std::string> TextStore::notes() const {
  std::vector<std::string> notes;
  for (const bool is_reused : {true, false}) {
    int64_t documents = 0;
    int64_t tokens = 0;
    int64_t skipped = 0;
    for (const Preparation& each : preparations_) {
      if (each.is_reused != is_reused) continue;
      notes.insert(notes.end(), each.notes.begin(), each.notes.end());
      if (each.record.has_examples()) continue;
      documents += each.record.documents();
      tokens += each.record.tokens();
      skipped += each.record.skipped_lines();
    }
    if (documents == 0) continue;
    notes.push_back(fmt::format("{} {} of raw text, as {} tokens in {}{}", is_reused ? "reused" : "prepared",
                                counted(documents, "document"), format_count(tokens), folder_.string(),
                                skipped > 0 ? ", without " + counted(skipped, "bad line") : ""));
  }
  return notes;
}

}  // namespace kerf

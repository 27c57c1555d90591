#include "data/samples.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <limits>

#include "checkpoint/tokenizer_files.h"
#include "cli/commands.h"
#include "coordinator/config/reader.h"
#include "coordinator/resume/data_cursors.h"
#include "core/unicode.h"
#include "data/sample_text.h"

namespace kerf {
namespace {

// Text that a terminal only shows. Lines and tabs stay; other control characters, the marks that set the
// direction of text, and bytes that are not UTF-8 are written as \xHH.
std::string harmless(std::string_view text) {
  return with_hex_escapes(text, [](char32_t character) {
    const bool sets_direction =
        (character >= 0x202a && character <= 0x202e) || (character >= 0x2066 && character <= 0x2069);
    return character == '\n' || character == '\t' || !(is_control(character) || sets_direction);
  });
}

// None if the ids are those of a tokenizer that the run does not have, or that kerf cannot apply.
std::unique_ptr<Tokenizer> find_tokenizer(const RunFolder& run, const proto::DataCursor& cursor) {
  if (cursor.tokenizer().kind() == ByteTokenizer::kName) return std::make_unique<ByteTokenizer>();
  const fs::path path = fs::exists(cursor.tokenizer_path()) ? fs::path(cursor.tokenizer_path())
                                                            : run.newest_checkpoint().value_or(run.root());
  if (!cursor.tokenizer().has_kind() || !TokenizerFiles(path).has_vocabulary()) return nullptr;
  try {
    return open_tokenizer(path, cursor.tokenizer());
  } catch (const UnsupportedTokenizer&) {
    return nullptr;
  }
}

// From the run's prepared tokens while they last, since encoding a corpus again may take hours.
Dataset open_data_of(const proto::DataCursor& cursor, const Tokenizer* tokenizer, bool has_moved) {
  const auto is_there = [](const std::string& prefix) { return fs::exists(prefix + ".idx"); };
  const bool is_prepared =
      !has_moved && !cursor.prepared().empty() && std::ranges::all_of(cursor.prepared(), is_there);
  const ByteTokenizer stand_in;
  return open_training_data(
      cursor.config().data(),
      is_prepared ? text_prepared_as(cursor.prepared())
                  : text_in_memory(encoding_of(cursor, tokenizer != nullptr ? *tokenizer : stand_in)),
      cursor.tokenizer().start());
}

bool is_data_of(const proto::DataCursor& cursor, const Dataset& dataset) {
  if (dataset.training.tokens() != cursor.train_tokens()) return false;
  if (cursor.has_train_fingerprint() && identify(dataset.training).fingerprint != cursor.train_fingerprint())
    return false;
  if (!cursor.has_train_digest()) return true;
  auto known = cursor.file_digests();
  return digest_training_data(dataset.training_files, known, [] {}) == cursor.train_digest();
}

class SamplesCommand final : public Command {
 public:
  Usage usage() override {
    return {
        "samples",
        "Print the samples that a step took, or will take",
        {{"RUN", &run_, "A run folder", Flag::Need::required},
         overrides_argument(
             overrides_,
             "data.train=PATH, if the data has moved, and data.validation=PATH if that lies in it", keys_),
         {"--step", &step_, "The step, counted from 1", Flag::Need::required},
         {"--ids", &ids_, "Print ids, even if the run's tokenizer could give text"},
         {"--json", &json_,
          "Print an object a sample: step, sample, epoch, offset, a blend's source, ids, examples' labels, "
          "and text"}},
        "kerf samples runs/tiny --step 1203"};
  }

  void run(const World& /*world*/) const override {
    if (step_ < 1 || step_ > kMostSteps)
      throw InputError("--step {} must be from 1 to {}", step_, kMostSteps);
    print_step();
  }

 private:
  void print_step() const {
    const RunFolder folder(run_);
    proto::DataCursor cursor = cursor_of_step(folder, step_);
    proto::DataConfig& data = *cursor.mutable_config()->mutable_data();
    const proto::DataConfig moved = read_overrides("samples", overrides_, keys_).data();
    if (!moved.train().empty()) *data.mutable_train() = moved.train();
    if (!moved.validation().empty()) *data.mutable_validation() = moved.validation();

    const std::unique_ptr<Tokenizer> tokenizer = find_tokenizer(folder, cursor);
    const SampleRules rules = training_rules(cursor, std::numeric_limits<int64_t>::max());
    const Dataset dataset = open_data_of(cursor, tokenizer.get(), !moved.train().empty());
    if (!is_data_of(cursor, dataset)) {
      throw InputError(
          "{} no longer holds the data of step {}; if that is elsewhere now, add data.train=PATH",
          data.train().empty() ? "data.train" : data.train(0).path(), step_);
    }
    const Samples samples(dataset.training, rules);
    const Range numbers = next_samples(cursor);
    for (int64_t number = numbers.begin; number < numbers.end; ++number)
      print_sample(samples, number, data.train(), ids_ ? nullptr : tokenizer.get());
  }

  void print_sample(const Samples& samples, int64_t number, const DataSources& sources,
                    const Tokenizer* tokenizer) const {
    Sample sample;
    samples.read(number, sample);
    const std::vector<int64_t>& ids = sample.ids;
    const Samples::Place place = samples.place_of(number);
    const int64_t epoch = place.epoch + 1;
    const bool is_blend = samples.mixture().is_blend();
    const std::string& source = sources[static_cast<int>(place.source)].path();
    const bool has_examples = samples.mixture().sources[place.source].has_examples();
    // After examples, the last id is the next sample's.
    const Range shown{0, std::ssize(ids) - (sample.is_target.back() ? 0 : 1)};
    if (!json_) {
      fmt::print("== sample {}, of epoch {}, at token {}{} ==\n{}\n", number, epoch, place.offset,
                 is_blend ? " of " + harmless(source) : "",
                 harmless(text_of_sample(sample, shown, tokenizer, has_examples)));
      return;
    }
    nlohmann::ordered_json row{
        {"step", step_}, {"sample", number}, {"epoch", epoch}, {"offset", place.offset}};
    if (is_blend) row["source"] = source;
    row["ids"] = ids;
    for (size_t i = 0; has_examples && i < ids.size(); ++i)
      row["labels"].push_back(sample.is_target[i] ? ids[i] : -100);
    if (has_examples) row["positions"] = sample.positions;
    if (tokenizer != nullptr) row["text"] = text_of_sample(sample, shown, tokenizer, false);
    fmt::print("{}\n", row.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace));
  }

  std::string run_;
  const std::vector<std::string> keys_{"data.train", "data.validation"};
  std::vector<std::string> overrides_;
  int step_ = 0;
  bool ids_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> samples_command() {
  return std::make_unique<SamplesCommand>();
}

}  // namespace kerf

#include "data/samples.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <limits>

#include "cli/commands.h"
#include "coordinator/config/reader.h"
#include "coordinator/resume/step_data.h"
#include "core/unicode.h"
#include "data/cursor.h"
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
    const auto [cursor, tokenizer, dataset] =
        open_step_data(RunFolder(run_), step_, read_overrides("samples", overrides_, keys_).data());
    const SampleRules rules = training_rules(cursor, std::numeric_limits<int64_t>::max());
    const Samples samples(dataset.training, rules);
    const Range numbers = next_samples(cursor);
    for (int64_t number = numbers.begin; number < numbers.end; ++number)
      print_sample(samples, number, cursor.config().data().train(), ids_ ? nullptr : tokenizer.get());
  }

 private:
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

#include <nlohmann/json.hpp>

#include "checkpoint/tokenizer_files.h"
#include "cli/text_inputs.h"
#include "coordinator/config/value.h"
#include "coordinator/watch/progress_bar.h"
#include "core/file_names.h"
#include "core/input_limits.h"
#include "core/stopwatch.h"
#include "core/unicode.h"
#include "core/units.h"
#include "data/listing.h"
#include "data/tokenizer/json/byte_level_json.h"
#include "data/tokenizer/json/exported_tokenizer.h"
#include "data/tokenizer/training/bpe_training.h"

namespace kerf {
namespace {

class TokenizerCommand final : public Command {
 public:
  Usage usage() override {
    return {"tokenizer", "Train a byte-level BPE tokenizer, for kerf and transformers",
            inputs_.around({{"--vocab", &vocab_, "Its number of ids, with the bytes and the special tokens",
                             Flag::Need::required},
                            {"--out", &out_, "The folder to write", Flag::Need::required},
                            {"--special", &more_special_,
                             fmt::format("A special token besides {}. Repeat it for more.", kEndOfText),
                             Flag::Need::repeated}}),
            "kerf tokenizer corpus/ --vocab 32000 --out my-tokenizer"};
  }

  void run(const World& /*world*/) const override {
    const Stopwatch stopwatch;
    const std::vector<std::string> special = special_tokens();
    const int64_t fixed = 256 + std::ssize(special);
    constexpr int kMostIds = 1 << 24;
    const int64_t vocab = parse_whole(lower_case(vocab_)).value_or(0);
    if (vocab < fixed || vocab > kMostIds)
      throw InputError("--vocab {} must be from {}, for the bytes and the special tokens, to {}",
                       printable(vocab_, 100), fixed, kMostIds);
    std::vector<std::string> notes;
    const std::vector<DataFile> files = list_inputs(notes);
    check_out_folder();

    CountedText text = [&] {
      ProgressBar bar("reading", [](const std::string& line) { fmt::print(stderr, "{}\n", line); });
      return count_words(files, {special, inputs_.skips_bad_lines, inputs_.count_threads(),
                                 [&](int64_t done, int64_t total) { bar.update(done, total); }});
    }();
    const LearnedMerges learned = learn_merges(std::move(text.words), vocab - fixed);
    if (learned.bytes == 0) throw InputError("there is no text in {}", name_of_files(files));
    write(learned, special);

    const int64_t ids = fixed + std::ssize(learned.merges);
    notes.insert(notes.end(), text.read.notes.begin(), text.read.notes.end());
    if (ids < vocab)
      notes.push_back(fmt::format(
          "with {} ids every word is one token, so --vocab {} was not reached; give more text", ids, vocab));
    print_notes(notes);
    fmt::print("wrote {}: {} ids, from {} in {}, at {:.3f} bytes a token, in {}\n", out_, ids,
               format_bytes(learned.bytes), counted(text.read.documents, "document"),
               static_cast<double>(learned.bytes) / static_cast<double>(learned.tokens),
               format_seconds(stopwatch.seconds()));
    for (size_t i = 0; i < special.size(); ++i)
      fmt::print("special token {}: {}\n", ids - std::ssize(special) + static_cast<int64_t>(i),
                 printable(special[i]));
  }

 private:
  std::vector<std::string> special_tokens() const {
    std::vector<std::string> tokens{kEndOfText};
    for (const std::string& token : more_special_) {
      if (token.size() < 2 || find_invalid_utf8(token) != std::string::npos)
        throw InputError("--special '{}' must be UTF-8 text of more than one byte", printable(token));
      if (std::ranges::count(tokens, token) == 0) tokens.push_back(token);
    }
    return tokens;
  }

  std::vector<DataFile> list_inputs(std::vector<std::string>& notes) const {
    std::vector<DataFile> files = inputs_.list(notes);
    for (const DataFile& file : files) {
      if (!file.holds_tokens() && file.examples == ExampleKind::none) continue;
      throw InputError(
          "{} holds {}, and a tokenizer is trained on text; name the records' text with --field, or give "
          "other files",
          file.path.string(), file.holds_tokens() ? "token ids" : "examples");
    }
    return files;
  }

  // Another vocabulary in a tokenizer's place would change the meaning of every id that was made with it.
  void check_out_folder() const {
    if (const std::vector<std::string> there = TokenizerFiles::names_in(out_); !there.empty())
      throw InputError("{} already exists; remove it, or choose another --out",
                       (fs::path(out_) / there.front()).string());
    for (const std::string& input : inputs_.paths) {
      if (!would_list(input, fs::path(out_) / "tokenizer.json", false)) continue;
      throw InputError(
          "--out {} lies in the input folder {}, where it would be taken for input; put it elsewhere", out_,
          input);
    }
    make_folder(out_);
  }

  void write(const LearnedMerges& learned, const std::vector<std::string>& special) const {
    const std::string tokenizer = byte_level_tokenizer_json(learned.merges, special).dump();
    const nlohmann::json settings{
        {"tokenizer_class", kPlainClass},
        {"eos_token", kEndOfText},
        {"add_prefix_space", false},
        {"clean_up_tokenization_spaces", false},
        {"model_input_names", nlohmann::json::array({"input_ids", "attention_mask"})}};
    write_atomically(fs::path(out_) / "tokenizer_config.json", settings.dump(2) + "\n");
    write_atomically(fs::path(out_) / "tokenizer.json", tokenizer);
  }

  TextInputs inputs_;
  std::string vocab_;
  std::string out_;
  std::vector<std::string> more_special_;
};

}  // namespace

std::unique_ptr<Command> tokenizer_command() {
  return std::make_unique<TokenizerCommand>();
}

}  // namespace kerf

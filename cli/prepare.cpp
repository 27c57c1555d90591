#include "data/text/prepare.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>

#include "checkpoint/manifest.h"
#include "checkpoint/pin.h"
#include "cli/commands.h"
#include "cli/text_inputs.h"
#include "coordinator/watch/progress_bar.h"
#include "core/hub_cache.h"
#include "core/stopwatch.h"
#include "core/units.h"
#include "data/listing.h"

namespace kerf {
namespace {

struct Interrupted : std::exception {};

// A handler can reach nothing else.
std::atomic<int>& interrupting_signal() {
  static constinit std::atomic<int> number{0};
  return number;
}

// So that the drafts can be removed first.
void defer_interrupts() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    const auto before = std::signal(number, [](int caught) { interrupting_signal() = caught; });
    if (number == SIGHUP && before == SIG_IGN) std::signal(number, SIG_IGN);  // under nohup
  }
  std::signal(SIGXFSZ, SIG_IGN);
}

struct NamedTokenizer {
  std::string name;
  std::unique_ptr<Tokenizer> tokenizer;
  proto::TokenizerInfo info;  // a checkpoint's
};

NamedTokenizer open_tokenizer_flag(const std::string& flag) {
  if (flag == ByteTokenizer::kName) return {flag, std::make_unique<ByteTokenizer>()};
  if (std::error_code unseen; !fs::exists(locate(flag), unseen)) {
    throw InputError(
        "--tokenizer {} does not exist; give `bytes`, a tokenizer.json, a SentencePiece model, or a folder "
        "with one{}",
        flag, advice_on_hub_name(flag));
  }
  fs::path path = fs::absolute(locate(flag)).lexically_normal();
  const std::optional<PinnedCheckpoint> pin =
      fs::is_directory(path) ? PinnedCheckpoint::at(path) : std::nullopt;
  if (pin) path = pin->folder();
  const fs::path folder = fs::is_directory(path) ? path : path.parent_path();
  const proto::TokenizerInfo info =
      fs::exists(manifest_path(folder)) ? read_manifest(folder).tokenizer() : proto::TokenizerInfo();
  std::unique_ptr<Tokenizer> tokenizer = open_tokenizer(path, info);
  const bool is_bytes = dynamic_cast<const ByteTokenizer*>(tokenizer.get()) != nullptr;
  return {is_bytes ? std::string(ByteTokenizer::kName) : path.string(), std::move(tokenizer), info};
}

class PrepareCommand final : public Command {
 public:
  Usage usage() override {
    return {
        "prepare", "Turn text and records into a token file",
        inputs_.around(
            {{"--out", &out_, "Write this prefix's .bin and .idx", Flag::Need::required},
             {"--tokenizer", &tokenizer_,
              "bytes, a tokenizer.json, a SentencePiece model, or a model's folder or hub name"},
             {"--eod", &eod_, "The token that ends a document, as text or id; by default the tokenizer's"},
             {"--bos", &bos_,
              "The token that starts a document, or none; auto is what transformers' tokenizer puts first"}}),
        "kerf prepare corpus/ --tokenizer gpt2/ --out data/corpus"};
  }

  void run(const World& /*world*/) const override {
    try {
      prepare_and_summarize();
    } catch (const Interrupted&) {
      std::fputs("kerf: interrupted; nothing was written\n", stderr);
      // A shell stops its loop only if the signal itself ends the process.
      std::signal(interrupting_signal(), SIG_DFL);
      std::raise(interrupting_signal());
      throw;
    }
  }

 private:
  void prepare_and_summarize() const {
    const Stopwatch stopwatch;
    const int threads = inputs_.count_threads();
    std::vector<std::string> notes;
    const std::vector<DataFile> files = list_inputs(notes);
    const NamedTokenizer named = open_tokenizer_flag(tokenizer_);
    int64_t input_bytes = 0;
    const Preparation made = [&] {
      ProgressBar bar("preparing",
                      [](const std::string& line) { std::fputs((line + "\n").c_str(), stderr); });
      const auto on_progress = [&](int64_t done, int64_t total) {
        if (interrupting_signal() != 0) throw Interrupted();
        input_bytes = total;
        bar.update(done, total);
      };
      const Encoding encoding{*named.tokenizer,
                              end_of_document(named),
                              inputs_.skips_bad_lines,
                              threads,
                              on_progress,
                              named_start(named.tokenizer.get(), bos_, "--bos")
                                  .value_or(start_of_document_of(*named.tokenizer, named.info))};
      defer_interrupts();
      return prepare(files, encoding, named.name, out_);
    }();

    const double seconds = stopwatch.seconds();
    notes.insert(notes.end(), made.notes.begin(), made.notes.end());
    print_notes(notes);
    fmt::print("wrote {0}.bin and {0}.idx: {1}, {2}, {3}\n", out_,
               counted(made.record.documents(), "document"), counted(made.record.tokens(), "token"),
               counted(made.record.skipped_lines(), "skipped line"));
    const auto per_second = [&](int64_t amount) {
      return static_cast<int64_t>(static_cast<double>(amount) / seconds);
    };
    fmt::print("read {} from {} in {} on {}: {}/s, {} tokens/s\n", format_bytes(input_bytes),
               counted(std::ssize(files), "file"), format_seconds(seconds), counted(threads, "thread"),
               format_bytes(per_second(input_bytes)), format_count(per_second(made.record.tokens())));
  }

  std::vector<DataFile> list_inputs(std::vector<std::string>& notes) const {
    std::vector<DataFile> files = inputs_.list(notes);
    for (const std::string& input : inputs_.paths) {
      if (!would_list(input, out_ + ".bin", false)) continue;
      throw InputError(
          "--out {} lies in the input folder {}, where it would be taken for input; put it elsewhere", out_,
          input);
    }
    for (const DataFile& file : files) {
      if (file.examples != ExampleKind::none) {
        throw InputError(
            "{} holds examples, which are packed for a run's data.seq_len; name it in data.train, and to "
            "share that work between runs, set data.prepared_dir",
            file.path.string());
      }
      if (!file.holds_tokens()) continue;
      throw InputError("{} is named as a token file, which train reads as it is; if it is text, set --format",
                       file.path.string());
    }
    return files;
  }

  int32_t end_of_document(const NamedTokenizer& named) const {
    if (eod_) return id_of_token(*named.tokenizer, *eod_, "--eod");
    if (const std::optional<int32_t> own = end_of_document_of(*named.tokenizer, named.info)) return *own;
    throw InputError("the tokenizer {} has no token to end documents with; name one with --eod", tokenizer_);
  }

  TextInputs inputs_;
  std::string out_;
  std::string tokenizer_{ByteTokenizer::kName};
  std::optional<std::string> eod_;
  std::string bos_ = "auto";
};

}  // namespace

std::unique_ptr<Command> prepare_command() {
  return std::make_unique<PrepareCommand>();
}

}  // namespace kerf

#include "data/tokenizer/training/word_counts.h"

#include <list>
#include <mutex>

#include "data/tokenizer/steps/known_patterns.h"

namespace kerf {
namespace {

class WordCounter final : public Encoder {
 public:
  WordCounter(std::span<const std::string> special_tokens, WordCounts& counts)
      : special_tokens_(special_tokens), counts_(counts) {}

  void encode(std::string_view text, bool /*continues*/, std::vector<int32_t>& /*ids*/) override {
    count_between(special_tokens_, text);
  }

 private:
  void count_between(std::span<const std::string> tokens, std::string_view text) {
    if (tokens.empty()) return count(text);
    for (size_t at = text.find(tokens.front()); at != std::string::npos; at = text.find(tokens.front())) {
      count_between(tokens.subspan(1), text.substr(0, at));
      text.remove_prefix(at + tokens.front().size());
    }
    count_between(tokens.subspan(1), text);
  }

  void count(std::string_view text) {
    for (size_t at = 0; at < text.size();) {
      const std::string_view word = text.substr(at, scan_(text, at) - at);
      const auto known = counts_.find(word);
      ++(known != counts_.end() ? known : counts_.emplace(word, 0).first)->second;
      at += word.size();
    }
  }

  KnownPattern::Scanner scan_ = find_known_pattern(kGpt2Pattern)->scan;
  std::span<const std::string> special_tokens_;
  WordCounts& counts_;
};

// Stands in for the tokenizer that is to be trained, so that the files are read just as they will be for
// that.
class CountingTokenizer final : public Tokenizer {
 public:
  explicit CountingTokenizer(std::span<const std::string> special_tokens) : special_tokens_(special_tokens) {}

  std::unique_ptr<Encoder> encoder() const override {
    const std::scoped_lock lock(mutex_);
    return std::make_unique<WordCounter>(special_tokens_, by_thread_.emplace_back());
  }

  size_t last_cut(std::string_view text) const override { return find_last_seam(text, parts_known_patterns); }
  std::string decode(int32_t /*id*/) const override { return ""; }
  int32_t vocab() const override { return 1; }
  std::optional<int32_t> find(std::string_view /*token*/) const override { return std::nullopt; }
  std::optional<int32_t> end_of_document() const override { return 0; }
  std::string fingerprint() const override { return "counting"; }

  WordCounts take_counts() {
    WordCounts all;
    for (; !by_thread_.empty(); by_thread_.pop_front()) {
      all.merge(by_thread_.front());  // which leaves those that both have
      for (const auto& [word, count] : by_thread_.front()) all[word] += count;
    }
    return all;
  }

 private:
  std::span<const std::string> special_tokens_;
  mutable std::mutex mutex_;
  mutable std::list<WordCounts> by_thread_;
};

}  // namespace

CountedText count_words(std::span<const DataFile> files, const CountingOptions& options) {
  CountingTokenizer counter(options.special_tokens);
  const Encoding encoding{counter, 0, options.skips_bad_lines, options.threads, options.on_progress};
  TextCounts read =
      encode_documents(files, encoding, [](std::span<const int32_t>, std::span<const size_t>) {});
  return {counter.take_counts(), std::move(read)};
}

}  // namespace kerf

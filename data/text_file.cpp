#include "data/text_file.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "core/error.h"
#include "data/text/utf8.h"

namespace kerf {
namespace {

// A process may map only some 65,000 files, so the small ones are read instead.
constexpr uintmax_t kLeastMappedBytes = 1 << 20;
constexpr size_t kBlockBytes = 4096;

// Its ids are those of the bytes tokenizer.
class TextFile final : public TokenSource {
 public:
  explicit TextFile(const fs::path& path) : path_(path) {
    if (fs::file_size(path) >= kLeastMappedBytes) {
      text_ = mapping_.emplace(path).bytes();
    } else {
      text_ = copy_ = read_file(path);
    }
    if (text_.starts_with("\xff\xfe") || text_.starts_with("\xfe\xff")) {
      throw InputError("{} is UTF-16 or UTF-32 text; save it as UTF-8", path.string());
    }
    if (text_.starts_with("\xef\xbb\xbf")) text_.remove_prefix(3);
    check_encoding();
    index_blocks();
  }

  std::string path() const override { return path_.string(); }
  int64_t size() const override { return size_; }

  void read(int64_t first, std::span<int64_t> ids) const override {
    const auto block = std::ranges::upper_bound(tokens_before_, first) - 1;
    int64_t token = *block;
    for (size_t at = (block - tokens_before_.begin()) * kBlockBytes; token < first + std::ssize(ids); ++at) {
      if (is_dropped(at)) continue;
      if (token >= first) {
        ids[token - first] =
            at < text_.size() ? static_cast<unsigned char>(text_[at]) : ByteTokenizer::kEndOfDocument;
      }
      ++token;
    }
  }

  std::string text() const {
    std::string text;
    text.reserve(size_);
    for (size_t at = 0; at < text_.size(); ++at) {
      if (!is_dropped(at)) text += text_[at];
    }
    return text;
  }

 private:
  bool is_dropped(size_t at) const {
    return at + 1 < text_.size() && text_[at] == '\r' && text_[at + 1] == '\n';
  }

  void check_encoding() const {
    const size_t at = std::min(find_invalid_utf8(text_), text_.find('\0'));
    if (at == std::string_view::npos) return;
    throw InputError("{}:{}: byte {:#04x} is not UTF-8 text; convert the file, or leave it out of the data",
                     path(), std::ranges::count(text_.substr(0, at), '\n') + 1,
                     static_cast<unsigned char>(text_[at]));
  }

  // Dropped bytes shift the tokens after them, so a read starts from the count at the start of its block.
  void index_blocks() {
    for (size_t begin = 0; begin <= text_.size(); begin += kBlockBytes) {
      tokens_before_.push_back(size_);
      const std::string_view block = text_.substr(begin, kBlockBytes);
      size_ += std::ssize(block);
      for (size_t at = block.find('\r'); at != std::string_view::npos; at = block.find('\r', at + 1)) {
        if (is_dropped(begin + at)) --size_;
      }
    }
    ++size_;  // the end of the document
  }

  fs::path path_;
  std::optional<MappedFile> mapping_;
  std::string copy_;
  std::string_view text_;
  std::vector<int64_t> tokens_before_;  // by block
  int64_t size_ = 0;
};

class EncodedFile final : public TokenSource {
 public:
  EncodedFile(const fs::path& path, const Tokenizer& tokenizer)
      : path_(path), ids_(tokenizer.encode(TextFile(path).text())) {
    const std::optional<int32_t> end = tokenizer.end_of_document();
    if (!end) throw Error("internal error: the tokenizer for {} cannot end a document", path.string());
    ids_.push_back(*end);
    ids_.shrink_to_fit();
  }

  std::string path() const override { return path_.string(); }
  int64_t size() const override { return std::ssize(ids_); }
  void read(int64_t first, std::span<int64_t> ids) const override {
    std::copy_n(ids_.begin() + first, ids.size(), ids.begin());
  }

 private:
  fs::path path_;
  std::vector<int32_t> ids_;
};

}  // namespace

std::unique_ptr<TokenSource> open_text_file(const fs::path& path, const Tokenizer& tokenizer) {
  if (dynamic_cast<const ByteTokenizer*>(&tokenizer) != nullptr) return std::make_unique<TextFile>(path);
  return std::make_unique<EncodedFile>(path, tokenizer);
}

}  // namespace kerf

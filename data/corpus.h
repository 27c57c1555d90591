#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/token_source.h"

namespace kerf {

// Sample i is tokens i * seq_len to (i + 1) * seq_len inclusive.
constexpr int64_t samples_among(int64_t tokens, int64_t seq_len) {
  return std::max<int64_t>(0, tokens - 1) / seq_len;
}

// Files, or parts of them, end to end as one stream of ids. Copies share the files.
class Corpus {
 public:
  static constexpr int64_t kFingerprintWindows = 256;

  void add(const std::shared_ptr<const TokenSource>& file) { add({file, 0}, file->size()); }
  void add(const Corpus& other, Range tokens);

  // After the last of those: a sample of examples needs a token after it, though that is no target.
  void close();

  bool has_examples() const { return has_examples_; }
  int64_t size() const { return starts_.back(); }
  int64_t samples(int64_t seq_len) const { return samples_among(size(), seq_len); }

  // An id that is not below `vocab` is an InputError that names its file and offset. Examples keep their
  // marks.
  void read(int64_t first, std::span<int64_t> ids, int64_t vocab) const;
  // Given the ids from `first` on, appends the places among them where a document starts. The first place,
  // and each where a file begins, is one. They come in no order, and may repeat.
  void find_starts(int64_t first, std::span<const int64_t> ids, DocumentMark mark,
                   std::vector<int64_t>& places) const;
  // Of the first `tokens` ids: of them all up to 4,096 a window, else of as many in evenly spaced windows.
  // It does not depend on how they are cut into files. Checkpoints store it.
  std::string fingerprint(int64_t tokens, int64_t windows = kFingerprintWindows) const;

 private:
  struct Piece {
    std::shared_ptr<const TokenSource> file;
    int64_t first = 0;  // in the file
  };

  // Padding goes between text and examples, so that each sample of those is a sample of the whole.
  void add(Piece piece, int64_t tokens);
  void pad(int64_t tokens);
  // Calls visit(the piece's file, tokens of that file, how many of `tokens` come before them) for each piece
  // in turn.
  template <class Visit>
  void for_each_piece(Range tokens, Visit visit) const;

  std::vector<Piece> pieces_;
  std::vector<int64_t> starts_{0};  // of each piece, then the end
  bool has_examples_ = false;
};

}  // namespace kerf

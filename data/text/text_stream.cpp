#include "data/text/text_stream.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "core/git_lfs.h"
#include "core/unicode.h"
#include "data/text/archives.h"
#include "data/text/arrow_blocks.h"

namespace kerf {
namespace {

using namespace std::string_view_literals;

class FileBlocks final : public Blocks {
 public:
  FileBlocks(const fs::path& path, int64_t& offset)
      : file_(path, File::Mode::read), size_(file_.size()), offset_(offset) {}

  std::string_view next() override {
    block_.resize(std::min<size_t>(kBytes, size_ - offset_));
    file_.read_at(offset_, std::as_writable_bytes(std::span(block_)));
    offset_ += std::ssize(block_);
    return block_;
  }

 private:
  File file_;
  int64_t size_;
  int64_t& offset_;
  std::string block_;
};

// As UTF-8.
class ConvertedBlocks final : public DecodedBlocks {
 public:
  ConvertedBlocks(std::unique_ptr<Blocks> source, const char* encoding)
      : DecodedBlocks(std::move(source)), encoding_(encoding), converter_(encoding) {}

 private:
  void decode(std::string_view& input, std::span<char>& room) override {
    pending_ += std::exchange(input, {});
    std::string_view rest = pending_;
    const bool is_valid = converter_.convert(rest, room);
    pending_.erase(0, pending_.size() - rest.size());
    if (!is_valid) fail("holds a code that is no character");
  }

  void finish() const override {
    if (!pending_.empty()) fail("ends inside a character");
  }

  [[noreturn]] void fail(std::string_view cause) const {
    throw StreamFault("the {} text {}; mend the file, or leave it out of the data", encoding_, cause);
  }

  const char* encoding_;
  Utf8Converter converter_;
  std::string pending_;  // a block may end inside a character
};

bool has_wide_mark(std::string_view head) {
  return head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff") || head.starts_with("\0\0\xfe\xff"sv);
}

// Each has enough of its header that no text starts so.
void refuse_other_formats(std::string_view head) {
  struct Signature {
    std::string_view start;
    size_t offset;
    std::string_view then;
    std::string_view what;
    std::string_view advice;
  };
  constexpr std::string_view kUnpack = "unpack it first";
  constexpr std::string_view kRepack = "unpack it, or compress it with gzip or zstd instead";
  static constexpr std::array kSignatures{Signature{"PK\x03\x04", 0, "", "a zip archive", kUnpack},
                                          Signature{"7z\xbc\xaf", 0, "", "a 7z archive", kUnpack},
                                          Signature{"", 257, "ustar\0"sv, "a tar archive", kUnpack},
                                          Signature{"", 257, "ustar  \0"sv, "a tar archive", kUnpack},
                                          Signature{"\xfd\x37zXZ", 0, "", "an xz archive", kRepack},
                                          Signature{"BZh", 4, "1AY&SY", "a bzip2 archive", kRepack},
                                          Signature{"\x04\x22\x4d\x18", 0, "", "an lz4 archive", kRepack}};
  for (const Signature& known : kSignatures) {
    if (head.starts_with(known.start) && head.size() > known.offset &&
        head.substr(known.offset).starts_with(known.then))
      throw StreamFault("this is {}, which kerf does not read; {}", known.what, known.advice);
  }
  if (const auto format = arrow_format_of(head)) {
    throw StreamFault(
        "this is {} file, and no text; unpack it if it is compressed, end its name in .{}, and declare no "
        "other format",
        format == proto::DATA_FORMAT_PARQUET ? "a Parquet" : "an Arrow",
        format == proto::DATA_FORMAT_PARQUET ? "parquet" : "arrow");
  }
  if (is_archive(head)) throw StreamFault("the file is compressed twice; unpack it once");
}

// In UTF-16, spaces and Latin letters have a zero byte, always on the same side.
void refuse_unmarked_utf16(std::string_view head) {
  head = head.substr(0, 512);
  std::array<size_t, 2> zeros{};
  for (size_t at = head.find('\0'); at != std::string_view::npos; at = head.find('\0', at + 1))
    ++zeros[at % 2];
  const auto [fewer, more] = std::ranges::minmax(zeros);
  if (more < std::max<size_t>(2, head.size() / 32) || fewer > more / 8) return;
  throw StreamFault(
      "byte 0x00 is not UTF-8 text; this looks like UTF-16 without a byte-order mark, so save it as UTF-8");
}

// A download that failed at once leaves too little to be known by its magic.
void refuse_stub_of_archive(const fs::path& path, std::string_view head) {
  if (head.size() >= 4) return;
  for (const char* extension : {".gz", ".gzip", ".zst", ".zstd"}) {
    if (::strcasecmp(path.extension().c_str(), extension) == 0)
      throw StreamFault("the archive is cut short; fetch it again, or leave it out of the data");
  }
}

}  // namespace

TextStream::TextStream(const fs::path& path) {
  open_text(path);
}

TextStream::TextStream(const DataFile& file, const std::vector<std::string>& columns) {
  if (!is_columnar(file.format)) {
    open_text(file.path);
    return;
  }
  const std::string head = read_head(file.path, 1024);
  if (is_lfs_pointer(head)) throw StreamFault("{}", kLfsAdvice);
  if (!head.starts_with("PAR") && !arrow_format_of(head))
    throw StreamFault("this does not start as a Parquet or an Arrow file does; was it downloaded whole?");
  text_ = std::make_unique<PeekedBlocks>(arrow_rows_as_lines(file.path, columns, bytes_read_));
}

void TextStream::open_text(const fs::path& path) {
  text_ = std::make_unique<PeekedBlocks>(std::make_unique<FileBlocks>(path, bytes_read_));
  refuse_stub_of_archive(path, text_->head());
  is_compressed_ = is_archive(text_->head());
  if (is_compressed_) text_ = std::make_unique<PeekedBlocks>(unpack_archive(std::move(text_)));
  if (has_wide_mark(text_->head())) {
    const char* encoding = wide_encoding(text_->head());
    text_ = std::make_unique<PeekedBlocks>(std::make_unique<ConvertedBlocks>(std::move(text_), encoding));
  } else {
    refuse_other_formats(text_->head());
    refuse_unmarked_utf16(text_->head());
  }
  if (text_->head().starts_with(kByteOrderMark)) text_->skip(kByteOrderMark.size());
  if (is_lfs_pointer(text_->head())) throw StreamFault("{}", kLfsAdvice);
}

}  // namespace kerf

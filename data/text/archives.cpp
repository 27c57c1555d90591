#include "data/text/archives.h"

#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <new>
#include <utility>

namespace kerf {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";

[[noreturn]] void fail_archive(std::string_view kind, std::string_view state) {
  throw StreamFault("the {} archive is {}; fetch it again, or leave it out of the data", kind, state);
}

class GzipBlocks final : public DecodedBlocks {
 public:
  explicit GzipBlocks(std::unique_ptr<Blocks> source) : DecodedBlocks(std::move(source)) {
    if (inflateInit2(&stream_, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();  // 16: with gzip's header
  }
  GzipBlocks(const GzipBlocks&) = delete;
  GzipBlocks& operator=(const GzipBlocks&) = delete;
  ~GzipBlocks() override { inflateEnd(&stream_); }

 private:
  void decode(std::string_view& input, std::span<char>& room) override {
    if (!is_in_member_) {
      input.remove_prefix(std::min(input.find_first_not_of('\0'), input.size()));  // padding
      if (input.empty()) return;
      inflateReset(&stream_);
    }
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(input.data()));
    stream_.avail_in = static_cast<uInt>(input.size());
    stream_.next_out = reinterpret_cast<Bytef*>(room.data());
    stream_.avail_out = static_cast<uInt>(room.size());
    const int status = inflate(&stream_, Z_NO_FLUSH);
    input.remove_prefix(input.size() - stream_.avail_in);
    room = room.last(stream_.avail_out);
    is_in_member_ = status != Z_STREAM_END;
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
      fail_archive("gzip",
                   fmt::format("corrupt ({})", stream_.msg != nullptr ? stream_.msg : zError(status)));
  }

  void finish() const override {
    if (is_in_member_) fail_archive("gzip", "cut short");
  }

  z_stream stream_{};
  bool is_in_member_ = true;
};

class ZstdBlocks final : public DecodedBlocks {
 public:
  explicit ZstdBlocks(std::unique_ptr<Blocks> source) : DecodedBlocks(std::move(source)) {
    if (!context_) throw std::bad_alloc();
    // By default it refuses what `zstd --long=31` writes.
    const int longest = ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound;
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, longest);
  }

 private:
  void decode(std::string_view& input, std::span<char>& room) override {
    if (input.empty() && !is_in_frame_) return;
    ZSTD_inBuffer in{input.data(), input.size(), 0};
    ZSTD_outBuffer out{room.data(), room.size(), 0};
    const size_t status = ZSTD_decompressStream(context_.get(), &out, &in);
    input.remove_prefix(in.pos);
    room = room.subspan(out.pos);
    is_in_frame_ = status != 0;
    if (ZSTD_isError(status) != 0)
      fail_archive("zstd", fmt::format("corrupt ({})", ZSTD_getErrorName(status)));
  }

  void finish() const override {
    if (is_in_frame_) fail_archive("zstd", "cut short");
  }

  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  bool is_in_frame_ = true;
};

}  // namespace

bool is_archive(std::string_view head) {
  const bool is_skippable_frame =
      head.size() >= 4 && (head[0] & 0xf0) == 0x50 && head.substr(1, 3) == "*M\x18";
  return head.starts_with(kGzipMagic) || head.starts_with("\x28\xb5\x2f\xfd") || is_skippable_frame;
}

std::unique_ptr<Blocks> unpack_archive(std::unique_ptr<PeekedBlocks> file) {
  if (file->head().starts_with(kGzipMagic)) return std::make_unique<GzipBlocks>(std::move(file));
  return std::make_unique<ZstdBlocks>(std::move(file));
}

}  // namespace kerf

#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "data/text/batch_reader.h"
#include "data/text/json_line.h"
#include "tests/data/text_support.h"
#include "tests/support/files.h"

namespace kerf::test {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;

std::string gzipped(std::string bytes) {
  z_stream stream{};
  deflateInit2(&stream, 1, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = bytes.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

std::string zstd_frame(const std::string& bytes) {
  std::string packed(ZSTD_compressBound(bytes.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), bytes.data(), bytes.size(), 1));
  return packed;
}

template <class Unit>
std::string wide_bytes(const Unit* text, bool is_big_endian) {
  std::string bytes;
  for (; *text != 0; ++text) {
    bytes.append(reinterpret_cast<const char*>(text), sizeof(Unit));
    if (is_big_endian) std::reverse(bytes.end() - sizeof(Unit), bytes.end());
  }
  return bytes;
}

Documents documents_in(const std::string& name, const std::string& bytes,
                       const proto::DataConfig& data = {}) {
  return read_raw_text({Scratch().write(name, bytes)}, 2, data).documents;
}

void expect_fault(const std::string& name, const std::string& bytes, const std::string& words,
                  const proto::DataConfig& data = {}) {
  EXPECT_THAT([&] { documents_in(name, bytes, data); }, RefusedWith(words));
}

proto::DataConfig skipping_bad_lines() {
  proto::DataConfig data;
  data.set_skip_bad_lines(true);
  return data;
}

TEST(RawText, IsOneDocumentAFile) {
  EXPECT_THAT(documents_in("a b é.txt", "aé\n"), ElementsAre("aé\n"));
  EXPECT_THAT(documents_in("empty", ""), ElementsAre(""));
  EXPECT_THAT(documents_in("windows", "\xef\xbb\xbfx\r\ny\r\r\n\r"), ElementsAre("x\ny\r\n\r"));
  for (const std::string text : {"PAR1 is a protein", "BZh9", "PK", "ARROW1", "P*M"})
    EXPECT_THAT(documents_in("like another format", text), ElementsAre(text));
}

TEST(RawText, KeepsCharactersAndCrlfWholeAtEveryCut) {
  for (size_t shift = 0; shift < 8; ++shift) {
    const std::string start(shift, 'x');
    EXPECT_TRUE(documents_in("large", start + repeat_text("😀\r\r\nb", 140'000)) ==
                Documents{start + repeat_text("😀\r\nb", 140'000)})
        << shift;
  }
}

TEST(RawText, ThatIsNotUtf8IsRefused) {
  expect_fault("latin", "one\ncaf\xe9\n", "latin:2: byte 0xe9");
  expect_fault("cut", "\xe2\x82", "cut:1: byte 0xe2");
  expect_fault("binary", "a\0"s, "byte 0x00");
  expect_fault("late", repeat_text("a line\r\n", 400'000) + "\xff", "late:400001: byte 0xff");
}

TEST(RawText, InUtf16OrUtf32ReadsAsUtf8) {
  for (const bool is_big_endian : {false, true}) {
    // After the mark, some surrogate pair lies across two blocks.
    const std::string marked =
        wide_bytes(u"\ufeff", is_big_endian) + repeat_text(wide_bytes(u"😀日\r\n", is_big_endian), 70'000);
    for (const std::string& bytes : {marked, gzipped(marked)})
      EXPECT_TRUE(documents_in("wide", bytes) == Documents{repeat_text("😀日\n", 70'000)});
    EXPECT_THAT(documents_in("a.json", wide_bytes(U"\ufeff{\"text\": \"é😀\"}", is_big_endian)),
                ElementsAre("é😀"));
    expect_fault("bare", wide_bytes(u"Привет, мир\n", is_big_endian), "UTF-16 without a byte-order mark");
    expect_fault("half", wide_bytes(u"\ufeff\n\n\xdc00", is_big_endian), "half:3: the UTF-16");
  }
  expect_fault("odd", "\xff\xfex", "UTF-16LE text ends inside a character");
}

TEST(RawText, InArchivesIsKnownByItsMagic) {
  const std::string first = repeat_text("0123456789abcdef", 1 << 14);  // whole blocks
  const std::string skippable = "\x5a*M\x18\x02\0\0\0ab"s;
  const std::string long_window = "\x28\xb5\x2f\xfd\0\xa0\x19\0\0two"s;  // one raw block, and 1 GiB
  for (const std::string& archive :
       {gzipped(first) + gzipped("") + gzipped("two"), gzipped(first + "two") + std::string(200'000, '\0'),
        fmt::format("{0}{1}{0}{2}", skippable, zstd_frame(first), zstd_frame("two")),
        zstd_frame(first) + long_window})
    EXPECT_TRUE(documents_in("any.txt", archive) == Documents{first + "two"});
  EXPECT_TRUE(documents_in("whole.zst", zstd_frame(first)) == Documents{first});
  EXPECT_THAT(documents_in("plain.gz", "not packed"), ElementsAre("not packed"));
}

TEST(RawText, InADamagedArchiveIsNeverSkipped) {
  const std::string lines = repeat_text("{\"text\": \"é\"}\n", 3);
  for (const std::string& archive : {gzipped(lines), zstd_frame(lines)}) {
    for (size_t length = 0; length < archive.size(); ++length) {
      for (const char* name : {"a.jsonl.gz", "a.json.gz", "a.ZST"})
        expect_fault(name, archive.substr(0, length), "archive is cut short", skipping_bad_lines());
    }
    expect_fault("a.jsonl", archive + "and more", "a.jsonl:4: the ", skipping_bad_lines());
  }
  std::string flipped = gzipped(lines);
  flipped[flipped.size() - 6] ^= 1;
  expect_fault("sum", flipped, "sum:4: the gzip archive is corrupt");
}

TEST(RawText, InOtherFormatsIsRefusedByName) {
  const std::string tar = std::string(257, '\0') + "ustar  \0"s;
  for (const auto& [bytes, name] : {std::pair{gzipped("PAR1\x15\x04"s), "a Parquet file"},
                                    {gzipped("ARROW1\0\0"s), "an Arrow file"},
                                    {gzipped("\xff\xff\xff\xff\x78\x01\0\0"s), "an Arrow file"},
                                    {"PK\x03\x04"s, "zip"},
                                    {"\xfd\x37zXZ\0"s, "xz"},
                                    {"BZh91AY&SY"s, "bzip2"},
                                    {tar, "tar archive"},
                                    {gzipped(tar), "tar archive"},
                                    {gzipped(zstd_frame("a")), "compressed twice"}})
    expect_fault("data", bytes, name);
}

TEST(JsonLines, AreTakenExactly) {
  const std::string lines =
      "\xef\xbb\xbf{\"text\": \"a\\r\\n\\u0000\\ud83d\\ude00\\ufeff힣\"}\r\n\r\n \t\n"
      "\xef\xbb\xbf{\"meta\": {\"text\": 1}, \"n\": [NaN, -Infinity, 1e-400, 123456789012345678901], "
      "\"text\": \"\"}\n"
      "{\"te\\u0078t\": \" last \", \"id\": \"other\"}";
  const Documents wanted{"a\r\n\0😀\ufeff힣"s, "", " last "};
  EXPECT_EQ(documents_in("rows.JSONL", lines), wanted);
  EXPECT_EQ(documents_in("rows.JSON.GZ", gzipped(lines)), wanted);
  proto::DataConfig data;
  data.set_field("body");
  data.set_format(proto::DATA_FORMAT_JSONL);
  EXPECT_THAT(documents_in("rows", R"({"text": "a", "body": "b"})", data), ElementsAre("b"));
}

TEST(JsonLines, ThatAreBadAreNamedOrSkipped) {
  const auto nested = [](size_t depth) {
    return R"({"text": "a", "x": )" + std::string(depth - 1, '[') + std::string(depth - 1, ']') + "}";
  };
  EXPECT_THAT(documents_in("deep.jsonl", nested(kDeepestJsonLine)), ElementsAre("a"));
  for (const auto& [line, cause] :
       {std::pair{R"({"text": "a")"s, "the line ends before its JSON does"},
        {"```json", R"(the line is not JSON at its byte 1, "```json")"},
        {"{\"text\": \"a\"}\r{}", "the line ends in a CR alone"},
        {R"({"text": "a"} {"text": "b"})", "the line is not JSON"},
        {R"(["a"])", "the line is not a JSON object"},
        {R"("a")", "the line is not a JSON object"},
        {R"({"id": 1, "b\u001b": {"text": "a"}})", R"(the line has no field "text" (it has "id", "b\x1b"))"},
        {R"({"text": null})", R"(the field "text" is null)"},
        {R"({"text": ["a"]})", R"(the field "text" is an array)"},
        {R"({"text": "a", "text": "a"})", R"(the field "text" is given twice)"},
        {R"({"text": "\ud83d."})", "a string has a lone surrogate"},
        {R"({"text": "\ude00"})", "a string has a lone surrogate"},
        {"{\"text\": \"caf\xe9\"}", "byte 0xe9 is not UTF-8"},
        {"{\"text\": \"a\"}\0"s, "byte 0x00"},
        {nested(kDeepestJsonLine + 1), "the line is nested more than 1000 deep"}}) {
    const Scratch scratch;
    const std::string path =
        scratch.write("a.jsonl", fmt::format("{{\"text\": \"x\"}}\n\n{0}\n{{\"text\": \"y\"}}\n{0}", line));
    EXPECT_THAT([&] { read_raw_text({path}); }, RefusedWith("a.jsonl:3: "s + cause));
    const TextRead read = read_raw_text({path}, 1, skipping_bad_lines());
    EXPECT_THAT(read.documents, ElementsAre("x", "y"));
    EXPECT_EQ(read.counts.skipped_lines, 2);
    EXPECT_THAT(read.counts.notes, ElementsAre(HasSubstr("a.jsonl:3: "s + cause)));
  }
  expect_fault("a.jsonl", "x", "data.skip_bad_lines=true (for prepare, --skip-bad-lines)");
  expect_fault("a.jsonl", "{}\n{}", "every line is bad", skipping_bad_lines());
  expect_fault("a.jsonl", "\n\n", "there is no document in");
  EXPECT_LT(read_json_line("{\"" + std::string(100'000, 'k') + "\": 1}", "text").fault.size(), 200);
}

TEST(JsonLines, InAJsonFileAreKnownByTheFirstLine) {
  EXPECT_THAT(documents_in("a.json", "\n{\"text\": \"a\"}"), ElementsAre("a"));
  expect_fault("a.json", "{}\n\n{}", "a.json:1: the line has no field");
  expect_fault("a.json.gz", gzipped("{}"), "a.json.gz:1: the line has no field");
  EXPECT_THAT(documents_in("a.json", "{\n  \"text\": \"a\"\n}\n"), ElementsAre("a"));
  expect_fault("a.json", R"({"rows": [{"text": "a"}]})", "jq -c '.KEY[]'");
  for (const std::string other : {"{\n  \"name\": \"a\"\n}\n", "{\"name\": \"a\"}\n\n"}) {
    expect_fault("a.json", other, "data.format (for prepare, --format)");
    const Scratch scratch;
    for (const char* name : {"a.json", "b.json"}) scratch.write(name, other);
    const TextRead read = read_raw_text({scratch.path()});
    EXPECT_THAT(read.documents, ElementsAre(other, other));
    EXPECT_THAT(read.counts.notes, ElementsAre(HasSubstr("2 .json files as text")));
    scratch.write("c.json.gz", gzipped(other));
    EXPECT_THAT([&] { read_raw_text({scratch.path()}); }, RefusedWith("c.json.gz"));
  }
}

TEST(RawText, AndItsFirstFaultDoNotDependOnTheThreads) {
  const Scratch scratch;
  Documents wanted;
  std::string lines;
  for (const int64_t size : random_ids(1200, 6000)) {
    wanted.push_back(std::to_string(wanted.size()) +
                     std::string(wanted.size() == 500 ? 1'500'000 : size, 'a'));
    lines += R"({"text": ")" + wanted.back() + "\"}\n";
  }
  std::vector<std::string> paths{scratch.write("a.jsonl", lines)};
  paths.resize(1500, scratch.write("tiny", "t"));
  wanted.resize(wanted.size() + 1499, "t");
  const std::vector<std::string> faulty{scratch.write("b.jsonl", lines + "first\n" + lines + "second\n"),
                                        scratch.write("c", gzipped("cut").substr(0, 12))};
  for (const int threads : {1, 2, 7}) {
    EXPECT_TRUE(read_raw_text(paths, threads).documents == wanted) << threads;
    EXPECT_THAT([&] { read_raw_text(faulty, threads); }, RefusedWith("b.jsonl:1201:"));
  }
  expect_fault("both", gzipped("\n\xff then") + "\x1f\x8b", "both:2: byte 0xff");
}

// Cuts only after a space, and gives one id for each piece: its size, negated if it continues.
class PieceTokenizer final : public Tokenizer {
 public:
  std::unique_ptr<Encoder> encoder() const override { return std::make_unique<PieceEncoder>(is_held); }
  size_t last_cut(std::string_view text) const override {
    searched += text.size();
    return text.find(' ') + 1;
  }
  std::string decode(int32_t /*id*/) const override { return {}; }
  int32_t vocab() const override { return 1; }
  std::optional<int32_t> find(std::string_view /*token*/) const override { return {}; }
  std::optional<int32_t> end_of_document() const override { return 0; }
  std::string fingerprint() const override { return {}; }

  mutable std::atomic<size_t> searched = 0;
  std::atomic<bool> is_held = false;

 private:
  struct PieceEncoder final : Encoder {
    explicit PieceEncoder(const std::atomic<bool>& held) : is_held(held) {}
    void encode(std::string_view text, bool continues, std::vector<int32_t>& ids) override {
      is_held.wait(true);
      ids.push_back(static_cast<int32_t>(text.size()) * (continues ? -1 : 1));
    }
    const std::atomic<bool>& is_held;
  };
};

std::vector<int32_t> ids_of_file(const std::string& path, const Encoding& encoding) {
  std::vector<int32_t> all;
  encode_documents(files_named({path}), encoding, [&](std::span<const int32_t> ids, auto /*ends*/) {
    all.insert(all.end(), ids.begin(), ids.end());
  });
  return all;
}

TEST(RawText, IsCutOnlyWhereTheTokenizerAllowsAndSearchedOnce) {
  const Scratch scratch;
  const PieceTokenizer pieces;
  const std::string path = scratch.write("a", std::string(8'000'000, 'a') + " " + std::string(300'000, 'b'));
  EXPECT_THAT(ids_of_file(path, {pieces}), ElementsAre(8'000'001, -300'000, 0));
  EXPECT_LT(pieces.searched, 9'000'000);
}

TEST(RawText, GivesTheIdsOfTheWholeDocument) {
  const auto tokenizer = open_tokenizer(KERF_SOURCE_DIR "/tests/fixtures/tokenizer", {});
  const std::string text = repeat_text("It's 12345 o'clock,  \n\n naïve 日本語<|endoftext|>  ", 25'000);
  std::vector<int32_t> wanted = tokenizer->encode(text);
  wanted.push_back(3);
  EXPECT_TRUE(ids_of_file(Scratch().write("a", text), {*tokenizer, 3, false, 2}) == wanted);
}

TEST(RawText, PastTheLimitIsRefused) {
  const Scratch scratch;
  const std::string endless = repeat_text(zstd_frame(std::string(1 << 20, 'a')), (kLongestStretch >> 20) + 1);
  const std::string path = scratch.write("a.jsonl", zstd_frame("\n") + endless);
  EXPECT_THAT([&] { read_raw_text({path}); }, RefusedWith("a.jsonl:2: the line is longer than 256 MiB"));
}

TEST(RawText, ReportsProgressWhileItWaitsAndStopsWhenThatThrows) {
  const Scratch scratch;
  const std::string path = scratch.write("a", std::string(5000, 'a'));
  PieceTokenizer pieces;
  pieces.is_held = true;
  std::vector<int64_t> done;
  const auto note = [&, caller = std::this_thread::get_id()](int64_t bytes, int64_t total) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    EXPECT_EQ(total, 5000);
    done.push_back(bytes);
    pieces.is_held = done.size() < 3;
    pieces.is_held.notify_all();
  };
  ids_of_file(path, {pieces, 0, false, 1, note});
  EXPECT_EQ(done.at(2), 0);
  EXPECT_EQ(done.back(), 5000);

  const auto stop = [](int64_t bytes, int64_t /*total*/) {
    if (bytes > 0) throw InputError("enough");
  };
  const std::string large = scratch.write("b", repeat_text("ab ", 4'000'000));
  EXPECT_THAT([&] { ids_of_file(large, {ByteTokenizer(), 256, false, 2, stop}); }, RefusedWith("enough"));
}

}  // namespace
}  // namespace kerf::test

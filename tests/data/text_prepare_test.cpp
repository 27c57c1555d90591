#include <chrono>
#include <functional>
#include <map>
#include <memory>

#include "data/text/megatron_writer.h"
#include "data/text/output_lock.h"
#include "data/text/prepare.h"
#include "proto/fields.h"
#include "tests/data/text_support.h"
#include "tests/support/files.h"

namespace kerf::test {
namespace {

using namespace std::string_literals;

template <class Number>
std::string packed_numbers(const std::vector<Number>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)};
}

TEST(MegatronWriter, ChoosesTheTypeAndSplitsLongDocuments) {
  const Scratch scratch;
  for (const int32_t vocab : {65'499, 65'500}) {
    MegatronWriter writer(scratch / "a.bin", scratch / "a.idx", vocab, 3);
    writer.write(std::vector{1, 2, 65'498, 4, 5}, std::vector<size_t>{3});
    writer.write(std::vector{6}, {});
    writer.write(std::vector{7, 8, 9, 10, 11}, std::vector<size_t>{4, 5});
    writer.finish();
    const bool is_wide = vocab == 65'500;
    const int64_t width = is_wide ? 4 : 2;
    const std::vector ids{1, 2, 65'498, 4, 5, 6, 7, 8, 9, 10, 11};
    EXPECT_EQ(read_file(scratch / "a.bin"),
              is_wide ? packed_numbers(ids) : packed_numbers<uint16_t>({ids.begin(), ids.end()}));
    EXPECT_EQ(read_file(scratch / "a.idx"),
              "MMIDIDX\0\0"s + packed_numbers<int64_t>({1}) + (is_wide ? "\x04" : "\x08") +
                  packed_numbers<int64_t>({5, 4}) + packed_numbers<int32_t>({3, 3, 3, 1, 1}) +
                  packed_numbers<int64_t>({0, 3 * width, 6 * width, 9 * width, 10 * width}) +
                  packed_numbers<int64_t>({0, 1, 4, 5}));
  }
}

TEST(MegatronWriter, IndexesMoreDocumentsThanItHoldsAtOnce) {
  const Scratch scratch;
  constexpr int64_t kDocuments = 1 << 17;
  std::vector<size_t> ends;
  std::vector<int64_t> offsets;
  std::vector<int64_t> starts{0};
  for (int64_t i = 0; i < kDocuments; ++i) {
    ends.push_back(i + 1);
    offsets.push_back(2 * i);
    starts.push_back(i + 1);
  }
  MegatronWriter writer(scratch / "a.bin", scratch / "a.idx", 2);
  writer.write(std::vector<int32_t>(kDocuments), ends);
  writer.finish();
  EXPECT_TRUE(read_file(scratch / "a.idx").substr(34 + 4 * kDocuments) ==
              packed_numbers(offsets) + packed_numbers(starts));
}

class Preparing : public testing::Test {
 protected:
  Preparation make() const { return prepare(files_named({input}, data), encoding, "bytes", prefix); }
  Preparation refresh() const {
    return prepare_unless_fresh(files_named({input}, data), encoding, "bytes", prefix);
  }

  // Hidden files too.
  std::map<std::string, std::string> outputs() const {
    std::map<std::string, std::string> contents;
    for (const fs::path& path : fs::directory_iterator(scratch / "out"))
      contents[path.filename()] = read_file(path);
    return contents;
  }

  Scratch scratch;
  std::string input = scratch.write("a.jsonl", "{\"text\": \"ab\", \"b\": \"c\"}\n");
  std::string prefix = scratch / "out/set";
  proto::DataConfig data;
  ByteTokenizer bytes;
  Encoding encoding{bytes, 256};
};

TEST_F(Preparing, LeavesThreeFilesAndReplacesTheDraftsOfAKilledRun) {
  for (const char* name : {".set.bin.partial", ".set.idx.partial", ".set.kerf.json.partial", ".set.lock"})
    scratch.write("out/"s + name, std::string(999, 'x'));
  EXPECT_FALSE(read_prepared(prefix));
  const proto::Prepared record = make().record;
  EXPECT_THAT(outputs(), testing::ElementsAre(testing::Pair("set.bin", "a\0b\0\0\1"s),
                                              testing::Key("set.idx"), testing::Key("set.kerf.json")));
  EXPECT_EQ(proto::one_line(read_prepared(prefix).value_or(proto::Prepared())), proto::one_line(record));
  EXPECT_THAT(proto::one_line(record),
              testing::HasSubstr("vocab: 257 end_of_document: 256 documents: 1 tokens: 3"));
}

TEST_F(Preparing, ThatFailsLeavesTheOldFilesAlone) {
  make();
  const auto before = outputs();
  scratch.write("a.jsonl", repeat_text("{\"text\": \"" + std::string(999, 'a') + "\"}\n", 3000) + "bad");
  EXPECT_THAT([&] { make(); }, RefusedWith("a.jsonl:3001"));
  EXPECT_EQ(outputs(), before);
  input = prefix + ".kerf.json";
  EXPECT_THAT([&] { make(); }, RefusedWith("would overwrite the input"));
  prefix = scratch / "out/";
  EXPECT_THAT([&] { make(); }, RefusedWith("lacks a name"));
  EXPECT_EQ(outputs(), before);
}

TEST_F(Preparing, IsRepeatedAfterAnyChange) {
  const std::vector<std::function<void()>> changes{
      [] {},
      [&] { encoding.end_of_document = 0; },
      [&] { data.set_field("b"); },
      [&] { encoding.skips_bad_lines = true; },
      [&] { data.set_format(proto::DATA_FORMAT_TEXT); },
      [&] { fs::last_write_time(input, fs::last_write_time(input) - std::chrono::hours(1)); },
      [&] { input = scratch.write("b.jsonl", read_file(input)); },
      [&] { fs::resize_file(prefix + ".bin", 2); },
      [&] { fs::remove(prefix + ".idx"); },
      [&] { scratch.write("out/set.kerf.json", "{"); },
      [&] {
        const std::string record = read_file(prefix + ".kerf.json");
        scratch.write("out/set.kerf.json",
                      replaced(record, R"(fingerprint": "bytes)", R"(fingerprint": "other)"));
      }};
  for (size_t i = 0; i < changes.size(); ++i) {
    changes[i]();
    EXPECT_FALSE(refresh().is_reused) << i;
    EXPECT_TRUE(refresh().is_reused) << i;
  }
}

TEST_F(Preparing, IsStaleIfTheInputChangedMeanwhile) {
  encoding.on_progress = [&](int64_t done, int64_t /*total*/) {
    if (done > 0) File(input, File::Mode::append).write("\n");
  };
  make();
  encoding.on_progress = {};
  EXPECT_FALSE(refresh().is_reused);
}

TEST_F(Preparing, ReportsSkippedLinesWhenReused) {
  File(input, File::Mode::append).write("bad\n");
  encoding.skips_bad_lines = true;
  make();
  const Preparation reused = refresh();
  EXPECT_TRUE(reused.is_reused);
  EXPECT_THAT(reused.notes, testing::ElementsAre(testing::HasSubstr("skipped 1 bad line")));
}

TEST_F(Preparing, RefusesADamagedRecord) {
  for (const std::string& record : {""s, "{}"s, "[1"s, R"({"tokens": "many"})"s, std::string(100'000, '[')}) {
    scratch.write("out/set.kerf.json", record);
    EXPECT_THAT([&] { read_prepared(prefix); }, RefusedWith("set.kerf.json is damaged"));
  }
}

TEST_F(Preparing, WaitsForAnotherAndReusesItsFiles) {
  make_folder(scratch / "out");
  auto other = std::make_unique<OutputLock>(scratch / "out/.set.lock");
  ASSERT_TRUE(other->try_to_take());
  EXPECT_THAT([&] { make(); }, RefusedWith("another process is preparing"));
  int calls = 0;
  encoding.on_progress = [&](int64_t /*done*/, int64_t /*total*/) {
    if (++calls != 3) return;
    other.reset();
    prepare(files_named({input}), {bytes, 256}, "by the other", prefix);
  };
  const Preparation reused = refresh();
  EXPECT_TRUE(reused.is_reused);
  EXPECT_EQ(reused.record.tokenizer(), "by the other");
}

}  // namespace
}  // namespace kerf::test

#include "tests/support/chats.h"
#include "tests/support/working_folder.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

class ParquetFiles : public testing::Test {
 protected:
  const WorkingFolder folder;
  const std::string tables = KERF_SOURCE_DIR "/tests/fixtures/tables/";

  void SetUp() override {
    if (!fs::exists(fs::path(KERF_BINARY).replace_filename("libkerf_arrow.so")))
      GTEST_SKIP() << "kerf was built without Arrow";
  }
  std::string prepared(const std::string& input, const Words& flags = {}) const {
    fs::remove_all(folder / "out");
    folder.run(Words{"prepare", input, "--out", "out/ids", "--tokenizer", "bytes"} + flags);
    return read_file(folder / "out/ids.bin");
  }
  void expect_bad(const std::string& input, const std::string& words, const Words& flags = {}) const {
    expect_one_error(folder.kerf(Words{"prepare", input, "--out", "bad", "--tokenizer", "bytes"} + flags), 2,
                     words);
  }
};

TEST_F(ParquetFiles, AndArrowOnesGiveTheTextOfJsonLines) {
  const std::string wanted = prepared(tables + "texts.jsonl");
  for (const char* name : {"texts.parquet", "bytes.parquet", "texts.feather", "hub", "saved", "saved/train"})
    EXPECT_EQ(prepared(tables + name), wanted) << name;
  EXPECT_EQ(prepared(folder.write("part-00000", read_file(tables + "texts.parquet"))), wanted);
}

TEST_F(ParquetFiles, InASavedFolderAreThoseThatItLists) {
  fs::copy(tables + "saved", folder / "saved", fs::copy_options::recursive);
  const std::string shard = folder / "saved/train/data-00000-of-00001.arrow";
  fs::copy(shard, folder / "saved/train/data-00003-of-00004.arrow");
  fs::copy(folder / "saved/train", folder / "saved/old");
  EXPECT_EQ(prepared("saved/"), prepared(tables + "texts.jsonl"));
  fs::remove(shard);
  expect_bad("saved", "state.json lists data-00000-of-00001.arrow, which is missing");
}

TEST_F(ParquetFiles, OfAHeldOutSplitAloneAreEvaluatedOn) {
  const std::string log = folder.train({"data.train=" + tables + "hub", "data.validation=" + tables + "hub",
                                        "data.seq_len=8", "train.steps=1"});
  EXPECT_THAT(log, HasSubstr("and 9 for validation"));
  EXPECT_EQ(nlohmann::json::parse(
                folder.run({"eval", "runs/run", "--data", tables + "saved", "--seq-len", "8", "--json"}))
                .at("tokens"),
            8);
}

// The template prints each call whole, so that a key which only another row has would show.
TEST_F(ParquetFiles, GiveTheExamplesOfJsonLines) {
  const std::string source = replaced(kChatTemplate, "m.content | trim",
                                      "m.content + (m.tool_calls | tojson if m.tool_calls else '')");
  const std::string tokenizer = write_chat_tokenizer(folder, "tokenizer", source);
  const auto samples = [&](const std::string& name) {
    folder.train({"data.train=" + tables + name, "data.tokenizer=" + tokenizer, "data.seq_len=300",
                  "train.steps=1", "train.batch=1", "run.dir=" + name});
    const auto sample = nlohmann::json::parse(folder.run({"samples", name, "--step", "1", "--json"}));
    return sample.at("labels").dump() + sample.at("ids").dump();
  };
  const std::string chats = samples("chats.jsonl");
  EXPECT_EQ(samples("chats.parquet"), chats);
  EXPECT_EQ(samples("json-chats.parquet"), chats);
  EXPECT_EQ(samples("ids.parquet"), samples("ids.jsonl"));
}

TEST_F(ParquetFiles, ThatAreBadGiveTheirRowOrTheCause) {
  expect_bad(tables + "gap.parquet", "gap.parquet, row 2: the field \"text\" is null");
  EXPECT_EQ(prepared(tables + "gap.parquet", {"--skip-bad-lines"}),
            prepared(folder.write("ab.csv", "text\na\nb\n")));
  expect_bad(tables + "texts.parquet", R"(row 1: the row has no field "body" (it has "id", "text"))",
             {"--field", "body"});
  std::string bytes = read_file(tables + "texts.parquet");
  expect_bad(folder.write("cut.parquet", bytes.substr(0, 2000)), "cut.parquet: Apache Arrow cannot read it");
  expect_bad(folder.write("empty.parquet", ""), "was it downloaded whole?");
  bytes[bytes.size() / 4] ^= 1;
  expect_bad(folder.write("flipped.parquet", bytes), "CRC");
}

TEST_F(ParquetFiles, AloneLoadArrow) {
  fs::copy(KERF_BINARY, folder / "kerf");
  const auto alone = [&](const std::string& name) {
    return Process(
               {folder / "kerf", "prepare", tables + name, "--out", folder / name, "--tokenizer", "bytes"})
        .wait();
  };
  EXPECT_EQ(alone("texts.jsonl").status, 0);
  EXPECT_THAT(alone("texts.parquet").err, HasSubstr("built without Apache Arrow"));
}

}  // namespace
}  // namespace kerf::test

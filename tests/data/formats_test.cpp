// Data in the forms in which it is published.
#include "data/text/blocks.h"
#include "tests/data/text_support.h"
#include "tests/support/datasets.h"
#include "tests/support/files.h"

namespace kerf::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class PublishedData : public testing::Test {
 protected:
  using Files = std::map<std::string, std::string>;

  Documents read(const std::string& name, const std::string& bytes) const {
    return read_raw_text({scratch.write(name, bytes)}, 2, data).documents;
  }
  void expect_refusal(const std::string& name, const std::string& bytes, const std::string& words) const {
    EXPECT_THAT([&] { read(name, bytes); }, RefusedWith(words));
  }
  Documents read_folder(const Files& files) {
    fs::remove_all(scratch / "set");
    for (const auto& [name, bytes] : files) scratch.write("set/" + name, bytes);
    proto::DataSource source;
    source.set_path(scratch / "set");
    proto::DataConfig config = data;
    *config.add_train() = source;
    list_files(config, &notes);
    return read_raw_text({source.path()}, 2, data).documents;
  }
  std::vector<int64_t> ids(const std::string& name, const std::string& bytes) const {
    proto::DataConfig config = data_of({scratch.write(name, bytes)});
    config.set_format(data.format());
    return ids_in(open_as_bytes(config).training.sources.at(0));
  }
  static std::string npy(const std::string& type, const std::string& shape, const std::string& values,
                         const char* by_column = "False") {
    const std::string dict =
        fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': ({}), }}\n", type, by_column, shape);
    return std::string("\x93NUMPY\1\0", 8) + packed({std::ssize(dict)}, 2) + dict + values;
  }

  const Scratch scratch;
  proto::DataConfig data;
  std::vector<std::string> notes;
  const std::string lines = "{\"text\": \"a\"}\n{\"text\": \"b\"}\n";
};

TEST_F(PublishedData, ArraysGiveTheirItems) {
  EXPECT_THAT(
      read("a.json",
           "\xef\xbb\xbf[\r\n {\"n\": [1, {}], \"text\": \"a],\\\"\\\\\"},\n \"b\" ]\n[][{\"text\": \"\"}]"),
      ElementsAre("a],\"\\", "b", ""));
  const std::string long_text(3 * Blocks::kBytes, ']');
  EXPECT_THAT(read("export", fmt::format(R"([{{"text": "{0}"}}, {{"text": "{0}"}}])", long_text)),
              ElementsAre(long_text, long_text));
  expect_refusal("a.json", "[{\"text\": \"a\"},\n{\"text\": \"b", "a.json:2: the array is cut short");
  expect_refusal("a.json", R"([{"text": "a"})", "the array is cut short");
  expect_refusal("a.json", R"([{"text": "a"} {"text": "b"}])", "the item is not JSON");
  const std::string flawed = "[\"a\",\n{\"body\": \"b\"}, null, \"c\"]";
  expect_refusal("a.json", flawed, "a.json:2: the item has no field \"text\" (it has \"body\")");
  data.set_skip_bad_lines(true);
  EXPECT_THAT(read("a.json", flawed), ElementsAre("a", "c"));
}

TEST_F(PublishedData, TablesGiveTheirColumn) {
  for (const auto& [name, bytes] :
       Files{{"plain.csv", "id,text\n1,\" a,\nb\"\n2,\"say \"\"hi\"\"\"\n"},
             {"excel.CSV", "\xef\xbb\xbfsep=;\r\n\"text\";\"id\"\r\n\" a,\r\nb\";1\r\n;\r\n\r\nsay \"hi\";2"},
             {"typed.csv", "Id, Text\n1, \" a,\nb\"\n  \n2, say \"hi\"\n"},
             {"tabs.tsv", "id\ttext\n1\t\" a,\nb\"\n2\tsay \"hi\"\n"}}) {
    EXPECT_THAT(read(name, bytes), ElementsAre(" a,\nb", "say \"hi\"")) << name;
  }
  EXPECT_THAT(read("a.csv", "text,id\n  a  ,1\n,2\n"), ElementsAre("  a  ", ""));
  expect_refusal("a.csv", "id;body\n1;a\n",
                 "a.csv:1: the first row has no column \"text\" (it has \"id\", \"body\")");
  expect_refusal("a.csv", "id,text\n1,\"a\nb\"\n2,c,d\n", "a.csv:4: the row has 3 cells, and the header 2");
  expect_refusal("a.csv", "id,text\n1,caf\xe9\n", "a.csv:2: byte 0xe9 is not UTF-8");
  expect_refusal("a.csv", "id,text\n1,\"a\n2,b\n", "a.csv:2: a quoted cell is never closed");
  const std::string speech = "text\n\"Go\" she said\n\"No\"\n";
  expect_refusal("a.tsv", speech, "unquoted_tsv");
  expect_refusal("a.tsv", "id\ttext\n1\t\"Go\n2\tsize 5\"\n", "a.tsv:2: a quoted cell spans lines");
  EXPECT_THAT(read("a.tsv", "id\ttext\n1\t\"if:\n\tx\"\n"), ElementsAre("if:\n\tx"));
  data.set_format(proto::DATA_FORMAT_UNQUOTED_TSV);
  EXPECT_THAT(read("a.tsv", speech), ElementsAre("\"Go\" she said", "\"No\""));
}

TEST_F(PublishedData, RecordsAndPointersNeverPassForProse) {
  for (const char* name : {"train.jsonl.00", "part-00000", "data.txt"})
    EXPECT_THAT(read(name, lines), ElementsAre("a", "b"));
  expect_refusal("train.jsonl.01", "rest of a line\"}\n" + lines, "train.jsonl.01:1: the line is not");
  expect_refusal("part-00001", "{\"body\": \"a\"}\n{\"body\": \"b\"}\n", "has no field");
  EXPECT_THAT(read("play.txt", "[Enter]\n"), ElementsAre("[Enter]\n"));
  const std::string pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 2500\n";
  for (const char* name : {"a.txt", "a.parquet", "a.jsonl.gz", "a.json", "a.csv"})
    expect_refusal(name, pointer, "Git LFS");
  for (const char* name : {"a.bin", "a.npy"})
    EXPECT_THAT([&] { ids(name, pointer); }, RefusedWith("Git LFS"));
}

TEST_F(PublishedData, ADataSetsPapersAndScriptsAreLeftOutAndNamed) {
  const Files papers{{"README.md", "card"},
                     {"LICENSE-MIT", "terms"},
                     {"load.py", std::string(999, '#')},
                     {"dataset_infos.json", "{\n\"rows\": 2}"}};
  for (const auto& data_file : Files{{"data/train.jsonl", lines},
                                     {"train.jsonl.00", lines},
                                     {"train.csv", "text\na\nb\n"},
                                     {"train.json", R"([{"text": "a"}, {"text": "b"}])"}}) {
    Files files = papers;
    files.insert(data_file);
    EXPECT_THAT(read_folder(files), ElementsAre("a", "b"));
    EXPECT_THAT(notes.back(), HasSubstr(": LICENSE-MIT, README.md, dataset_infos.json, load.py"));
  }
  EXPECT_THAT([&] { read_folder({{"README.md", "card"}, {"train.csv", "body\na\n"}}); },
              RefusedWith("has no column"));
  EXPECT_THAT(read_folder({{"README.md", "card"}, {"a.txt", "prose"}, {"b.jsonl", lines}}),
              ElementsAre("prose", "a", "b"));
  const std::string book(40'000, 'a');
  EXPECT_THAT(read_folder({{"a.md", book}, {"b.jsonl", lines}}), ElementsAre(book, "a", "b"));
  data.set_every_file(true);
  EXPECT_THAT(read_folder({{"README.md", "card"}, {"b.jsonl", lines}}), ElementsAre("card", "a", "b"));
}

TEST_F(PublishedData, WhatElseLiesBesideRecordsIsNoDocument) {
  for (const auto& other : Files{{"DATA_LICENSE", "terms"},
                                 {"CC-BY-4.0.txt", "terms"},
                                 {"description.md", "card"},
                                 {"labels.json", R"(["no", "yes"])"},
                                 {"stats.csv", "rows\n2\n"},
                                 {"_SUCCESS", ""},
                                 {"attention_mask.npy", npy("<u2", "1,", packed({1}, 2))},
                                 {"test-00000.jsonl", lines},
                                 {"validation/0.jsonl", lines}}) {
    EXPECT_THAT(read_folder({{"train.jsonl", lines}, other}), ElementsAre("a", "b")) << other.first;
    EXPECT_THAT(notes.back(), HasSubstr(": " + other.first));
  }
}

TEST_F(PublishedData, RecordsInAFolderAreReadOrRefusedAndNeverDropped) {
  EXPECT_THAT(read_folder({{"citation_intent.jsonl.00", lines},
                           {"d.json", "{\n \"text\": \"c\"\n}\n{\n \"text\": \"d\"}"}}),
              ElementsAre("a", "b", "c", "d"));
  EXPECT_THAT([&] { read_folder({{"a.jsonl", lines}, {"b.json", R"({"data": [{"text": "c"}]})"}}); },
              RefusedWith("for an array under a key"));
  const std::string misnamed = "{\"body\": \"a\"}\n{\"body\": \"b\"}\n";
  for (const Files& files :
       std::vector<Files>{{{"part-00000", misnamed}, {"_SUCCESS", ""}},
                          {{"a.csv", "id,body\n1,a\n"}, {"about.txt", "notes"}},
                          {{"a.csv", "id,text\n1,a long line\n"}, {"b.csv", "id,body\n1,a\n"}},
                          {{"a.json.00", R"([{"body": "a"}])"}}}) {
    EXPECT_THAT([&] { read_folder(files); }, RefusedWith("has no "));
  }
}

TEST_F(PublishedData, AFolderOfProseOrCodeIsReadWhole) {
  EXPECT_THAT(read_folder({{"LICENSE", "terms"}, {"a.txt", "prose"}, {"list.csv", "n\n1\n"}}),
              ElementsAre("terms", "prose", "n\n1\n"));
  Files tree{{"README.md", "card"}, {"fixture.jsonl", lines}, {"package.json", "{}"}};
  for (const char* name : {"a.py", "b.py", "c.cpp", "d.sh"}) tree[name] = "some lines of code";
  EXPECT_EQ(read_folder(tree).size(), 8);
  EXPECT_THAT(read_folder({{"a.py", "code"}, {"tests/a.jsonl", lines}}), ElementsAre("code", "a", "b"));
  EXPECT_THAT(read_folder({{"a.py", "code"}, {"cities.csv", "name\nOslo\n"}}),
              ElementsAre("code", "name\nOslo\n"));
  EXPECT_THAT(notes, testing::IsEmpty());
}

TEST_F(PublishedData, NumpyFilesGiveTheirIds) {
  EXPECT_THAT(ids("a.npy", npy("<u2", "2,", packed({5, 65535}, 2))), ElementsAre(5, 65535));
  EXPECT_THAT(ids("a.npy", npy("<i8", "2, 2", packed({1, 2, 3, 70000}, 8))), ElementsAre(1, 2, 3, 70000));
  const std::string four = packed({1, 2, 3, 4}, 4);
  for (const auto& [bytes, words] : Files{{npy("<f4", "4,", four), "type '<f4'"},
                                          {npy(">u4", "4,", four), "little-endian"},
                                          {npy("<u4", "5,", four), "cut short"},
                                          {npy("<u4", "2, 2", four, "True"), "column by column"},
                                          {four, "set data.format to uint16 or uint32"}}) {
    EXPECT_THAT(([&, &file = bytes] { ids("a.npy", file); }), RefusedWith(words));
  }
}

TEST_F(PublishedData, BareIdsAreNeverReadAtHalfTheirWidth) {
  for (const int64_t vocab : {65, 50'257, 262'144}) {
    const std::vector<int64_t> wanted = random_ids(100, vocab);
    data.set_format(proto::DATA_FORMAT_UINT32);
    EXPECT_EQ(ids("a.bin", packed(wanted, 4)), wanted);
    EXPECT_THAT([&] { ids("a.bin", packed(wanted, 8)); }, RefusedWith("as in 64-bit ids"));
    data.set_format(proto::DATA_FORMAT_NANOGPT);
    EXPECT_THAT([&] { ids("a.bin", packed(wanted, 4)); }, RefusedWith("set its format to uint32"));
  }
  EXPECT_EQ(ids("a.bin", packed(random_ids(100, 4), 2)), random_ids(100, 4));
}

TEST(IdDigest, DependsOnEveryIdAndNotOnTheCuts) {
  std::vector<int32_t> ids(1000, 7);
  const auto digest = [&](size_t cut) {
    IdDigest first;
    IdDigest second;
    first.add(std::span(ids).first(cut));
    second.add(std::span(ids).subspan(cut));
    IdDigest whole(first.text(), static_cast<int64_t>(cut));
    whole.add(second);
    return whole.text();
  };
  std::set<std::string> seen{digest(0)};
  for (size_t at = 0; at < ids.size(); ids[at++] = 7) {
    ids[at] = 8;
    EXPECT_EQ(digest(at), digest(0));
    EXPECT_TRUE(seen.insert(digest(0)).second);
  }
}

}  // namespace
}  // namespace kerf::test

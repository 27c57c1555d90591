#include "data/token_file.h"
#include "tests/support/datasets.h"
#include "tests/support/files.h"

namespace kerf::test {
namespace {

using Stream = std::vector<int64_t>;

Stream stream_of(const std::vector<std::string>& paths, int64_t vocab = 1 << 20,
                 proto::DataFormat format = proto::DATA_FORMAT_AUTO) {
  proto::DataConfig data = data_of(paths);
  data.set_format(format);
  return ids_in(open_as_bytes(data).training.sources.at(0), vocab);
}

TEST(Fingerprint, FollowsTheIdsAndNotTheirFiles) {
  const Scratch scratch;
  const auto of = [&](const std::vector<Stream>& files, int64_t tokens) {
    std::vector<std::string> paths;
    paths.reserve(files.size());
    for (const Stream& ids : files)
      paths.push_back(write_tokens(scratch / std::to_string(paths.size()), ids));
    return open_as_bytes(data_of(paths)).training.sources.at(0).fingerprint(tokens);
  };
  const std::string four = of({{1, 2, 3, 4}}, 4);
  EXPECT_EQ(four, "86777a2b6136b2d9") << "checkpoints store it";
  EXPECT_EQ(of({{1, 2}, {3, 4, 5}}, 4), four);
  EXPECT_NE(of({{1, 3, 2, 4}}, 4), four);
  Stream large = random_ids(3'000'000, 50);
  const std::string before = of({large}, std::ssize(large));
  std::fill_n(large.begin() + 1'234'567, large.size() / 256, 0);
  EXPECT_NE(of({large}, std::ssize(large)), before);
}

TEST(Corpus, TakesAFolderInPathOrderWithoutHiddenFiles) {
  const Scratch scratch;
  for (const std::string name : {"c", "b/z", "a", ".hidden", "b/.git/x", "e"})
    scratch.write(name, name.substr(name.size() - 1));
  write_tokens(scratch / "d", {7, 8, 9});
  EXPECT_EQ(stream_of({scratch.path()}), (Stream{'a', 256, 'z', 256, 'c', 256, 7, 8, 9, 'e', 256}));
  make_folder(scratch / "none");
  EXPECT_THAT([&] { stream_of({scratch / "none"}); }, RefusedWith("holds no files"));
  EXPECT_THAT([&] { stream_of({scratch / "absent"}); }, RefusedWith("absent does not exist"));
  fs::create_directory_symlink(scratch.path(), scratch / "b/loop");
  EXPECT_THAT([&] { stream_of({scratch.path()}); }, RefusedWith("link to a folder that holds it"));
}

TEST(Corpus, TakesMoreFilesThanAProcessHasDescriptors) {
  const Scratch scratch;
  const Stream ids = random_ids(1100, 1000);
  for (size_t i = 0; i < ids.size(); ++i) write_tokens(scratch / fmt::format("{:04}", i), {ids[i]});
  const auto descriptors = [] { return std::distance(fs::directory_iterator("/proc/self/fd"), {}); };
  const int64_t before = descriptors();
  const Corpus corpus = open_as_bytes(data_of({scratch.path()})).training.sources.at(0);
  EXPECT_LE(descriptors() - before, 256);
  EXPECT_EQ(ids_in(corpus), ids);
  write_tokens(scratch / "1000", {1, 2});
  EXPECT_THAT([&] { ids_in(corpus); }, RefusedWith("1000.bin has changed since the job started"));
  fs::resize_file(scratch / "0000.bin", 0);
  EXPECT_THAT([&] { ids_in(corpus); }, RefusedWith("0000.bin is cut short"));
}

TEST(Megatron, ReadsEveryTypeOfIdByAnyOfItsNames) {
  const Scratch scratch;
  for (const auto& [code, largest] :
       {std::pair{1, 255}, {3, 32767}, {8, 65535}, {4, 1'000'000}, {5, 1'000'000}}) {
    const Stream ids{3, largest, 0, 1};
    write_tokens(scratch / "set.v2", ids, code);
    for (const std::string suffix : {"", ".bin", ".idx"})
      EXPECT_EQ(stream_of({scratch / ("set.v2" + suffix)}), ids);
  }
  scratch.write("upper/A É.BIN", packed({5, 6}, 2));
  scratch.write("upper/A É.IDX", megatron_index({2}));
  for (const std::string name : {"upper", "upper/A É", "upper/A É.BIN", "upper/A É.IDX"})
    EXPECT_EQ(stream_of({scratch / name}), (Stream{5, 6}));
}

TEST(Megatron, RefusesAnIndexThatDoesNotFit) {
  const Scratch scratch;
  const std::string bin = write_tokens(scratch / "set", {1, 2, 3, 4});
  const std::string index = read_file(scratch / "set.idx");
  for (size_t length = 0; length < index.size(); ++length) {
    scratch.write("set.idx", index.substr(0, length));
    EXPECT_THAT([&] { stream_of({bin}); }, RefusedWith("set.idx is")) << length;
  }
  const auto with_byte = [&](size_t at, char byte) {
    scratch.write("set.idx", std::string(index).replace(at, 1, 1, byte));
    return [&] { stream_of({bin}); };
  };
  EXPECT_THAT(with_byte(9, 2), RefusedWith("version 2"));
  EXPECT_THAT(with_byte(17, 7), RefusedWith("type code 7"));
  EXPECT_THAT(with_byte(25, 0x7f), RefusedWith("cut short"));
  fs::resize_file(bin, 6);
  EXPECT_THAT(with_byte(0, 'M'), RefusedWith("describes 8 bytes"));
  fs::remove(scratch / "set.idx");
  EXPECT_THAT([&] { stream_of({bin}); }, RefusedWith("set.idx: No such file"));
}

TEST(Megatron, RefusesDocumentsThatLieNowhere) {
  const Scratch scratch;
  const auto starts_with = [&](const Stream& documents) {
    scratch.write("set.idx", megatron_index({1, 1, 1, 1}, 8, documents));
    Stream starts;
    open_token_file({scratch.write("set.bin", packed({1, 2, 3, 4}, 2)), proto::DATA_FORMAT_MEGATRON})
        ->find_starts({0, 4}, starts);
    return starts;
  };
  EXPECT_EQ(starts_with({0, 3, 4}), (Stream{0, 3}));
  EXPECT_THAT([&] { starts_with({0, 9, 4}); }, RefusedWith("starts document 1 at sequence 9 of 4"));
  EXPECT_THAT([&] { starts_with({0, 3, 1, 4}); }, RefusedWith("document 2 out of order"));
}

TEST(Llmc, HasIdsOfEitherWidthAndIsHeldToItsHeader) {
  const Scratch scratch;
  EXPECT_EQ(stream_of({scratch.write("gpt2.bin", llmc_file({50256, 0, 65535}, 2))}),
            (Stream{50256, 0, 65535}));
  const std::string wide = llmc_file({128000, 1}, 4);
  EXPECT_EQ(stream_of({scratch.write("llama.bin", wide)}), (Stream{128000, 1}));
  const auto reading = [&](const std::string& bytes) {
    return [&, bytes] { stream_of({scratch.write("bad.bin", bytes)}); };
  };
  EXPECT_THAT(reading(wide.substr(0, 1030)),
              RefusedWith("has 1030 bytes, but its header describes 2 tokens in 1032"));
  EXPECT_THAT(reading(wide + "more"), RefusedWith("has 1036 bytes"));
  EXPECT_THAT(reading(wide.substr(0, 100)), RefusedWith("cut short, inside its llm.c header"));
  EXPECT_THAT(reading(std::string(wide).replace(4, 1, 1, 2)), RefusedWith("version 2"));
  EXPECT_THAT(reading(llmc_file({0xffffffff}, 4)), RefusedWith("the id 4294967295"));
}

TEST(NanoGpt, MustBeDeclaredAndLookLikeNoOtherKind) {
  const Scratch scratch;
  const auto declared = [](const std::string& path) {
    return stream_of({path}, 1 << 16, proto::DATA_FORMAT_NANOGPT);
  };
  const std::string bare = scratch.write("folder/train.bin", packed({50256, 7, 65535}, 2));
  EXPECT_EQ(declared(bare), (Stream{50256, 7, 65535}));
  EXPECT_EQ(declared(scratch.write("ids.dat", packed({9}, 2))), Stream{9});
  EXPECT_THAT([&] { stream_of({bare}); }, RefusedWith("set data.format=nanogpt"));
  EXPECT_THAT([&] { declared(scratch.write("odd.bin", "abc")); }, RefusedWith("no whole number"));
  EXPECT_THAT([&] { declared(scratch.write("c.bin", llmc_file({1}, 2))); }, RefusedWith("llm.c's header"));
  EXPECT_THAT([&] { declared(write_tokens(scratch / "m", {1}, 4)); }, RefusedWith("has a Megatron index"));
  // Pairs of letters would pass for ids.
  const std::string text = scratch.write("folder/input.txt", "ab");
  EXPECT_THAT([&] { declared(text); }, RefusedWith("input.txt is declared as token ids"));
  EXPECT_THAT([&] { declared(scratch / "folder"); }, RefusedWith("input.txt is declared as token ids"));
  scratch.write("scripts/prepare.py", "ab");
  EXPECT_THAT([&] { declared(scratch / "scripts"); }, RefusedWith("holds only cards, licences and scripts"));
}

TEST(Corpus, NamesTheFileAndOffsetOfAnIdOutOfRange) {
  const Scratch scratch;
  const std::string first = write_tokens(scratch / "first", {1, 2, 3});
  EXPECT_THAT([&] { stream_of({first, write_tokens(scratch / "second", {9, 10, 4})}, 10); },
              RefusedWith("second.bin has the id 10 at token offset 1"));
  EXPECT_THAT([&] { stream_of({write_tokens(scratch / "signed", {1, -5}, 4)}); }, RefusedWith("the id -5"));
  EXPECT_THAT([&] { stream_of({write_tokens(scratch / "wide", {int64_t{1} << 32}, 5)}); },
              RefusedWith("the id 4294967296"));
}

TEST(ValidationSplit, HoldsOutTheEndOfEachSource) {
  const Scratch scratch;
  const std::vector<std::string> paths{write_tokens(scratch / "a", {0, 1, 2, 3, 4, 5, 6, 7}),
                                       scratch.write("b", "xyz")};
  proto::DataConfig data = data_of(paths);
  data.set_validation_split(0.25);
  const Dataset joined = open_as_bytes(data);
  EXPECT_EQ(ids_in(joined.training.sources.at(0)), (Stream{0, 1, 2, 3, 4, 5, 'x', 'y', 'z'}));
  EXPECT_EQ(ids_in(joined.validation.sources.at(0)), (Stream{6, 7, 256}));

  data = data_of(paths, {2, 3});
  data.set_validation_split(0.25);
  data.set_seq_len(1);
  const Dataset blended = open_as_bytes(data);
  EXPECT_EQ(ids_in(blended.training.sources.at(1)), (Stream{'x', 'y', 'z'}));
  EXPECT_EQ(ids_in(blended.validation.sources.at(0)), (Stream{6, 7}));
  EXPECT_EQ(blended.validation.weights, (std::vector<double>{2, 0})) << "one token is no sample";
}

}  // namespace
}  // namespace kerf::test

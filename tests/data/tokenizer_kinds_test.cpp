#include <nlohmann/json.hpp>
#include <utf8proc.h>

#include <map>
#include <random>
#include <set>

#include "checkpoint/tokenizer_files.h"
#include "core/checksum.h"
#include "core/unicode.h"
#include "data/tokenizer/tokenizer.h"
#include "proto/sentencepiece.pb.h"
#include "tests/support/files.h"

// What is expected came from the reference libraries; fixtures/make_tokenizer_kinds.py made the files.
namespace kerf::test {
namespace {

class TokenizerKinds : public testing::Test {
 protected:
  using Tree = nlohmann::json;
  using Ids = std::vector<int32_t>;

  const std::string fixture = KERF_SOURCE_DIR "/tests/fixtures/tokenizer_kinds/";
  const Tree expected = Tree::parse(read_file(fixture + "expected.json"));
  const Tree& kinds = expected.at("kinds");
  const std::vector<std::string> pieces = expected.at("pieces");
  const Scratch scratch;
  std::mt19937 random{1};

  std::unique_ptr<Tokenizer> open(const Tree& kind) const {
    const std::string path = fixture + kind.at("file").get<std::string>();
    if (!kind.contains("patch")) return open_tokenizer(path, {});
    Tree file = Tree::parse(read_file(path));
    file.merge_patch(kind.at("patch"));
    return open_tokenizer(scratch.write("kind.json", file.dump()), {});
  }

  std::string draw_text(int count) {
    std::string text;
    for (int i = 0; i < count; ++i) text += random() % 4 == 0 ? " " : pieces[random() % pieces.size()];
    return text;
  }

  static std::string text_of(const Tokenizer& tokenizer, const Ids& ids) {
    std::string text;
    for (size_t i = 0; i < ids.size(); ++i)
      text += i == 0 ? tokenizer.decode_first(ids[i]) : tokenizer.decode(ids[i]);
    return text;
  }
};

TEST_F(TokenizerKinds, GiveTheReferenceLibrariesIdsAndText) {
  ASSERT_EQ(kinds.size(), 42);
  const std::vector<std::string> texts = expected.at("texts");
  for (const auto& [name, kind] : kinds.items()) {
    const auto tokenizer = open(kind);
    for (size_t i = 0; i < texts.size(); ++i)
      EXPECT_EQ(tokenizer->encode(texts[i]), kind.at("ids")[i].get<Ids>()) << name << ": " << texts[i];
    EXPECT_EQ(text_of(*tokenizer, kind.at("ids")[0]), kind.at("decoded").get<std::string>()) << name;
  }
}

TEST_F(TokenizerKinds, KeepTheSpaceBeforeAContinuation) {
  for (const char* name : {"llama2", "metaspace first split", "sentencepiece bpe"}) {
    const auto tokenizer = open(kinds.at(name));
    const int32_t word = tokenizer->find("\u2581the").value_or(-1);
    EXPECT_EQ(tokenizer->decode(word), " the") << name;
    EXPECT_EQ(tokenizer->decode_first(word), "the") << name;
    EXPECT_EQ(tokenizer->decode(tokenizer->find("<0xE6>").value_or(-1)), "\xe6") << name;
    EXPECT_EQ(tokenizer->decode(tokenizer->find("</s>").value_or(-1)), "</s>") << name;
    EXPECT_EQ(tokenizer->find("no such token"), std::nullopt) << name;
  }
}

TEST_F(TokenizerKinds, GiveTheIdsOfTheWholeFromPiecesCutInAnyStretch) {
  for (const auto& [name, kind] : kinds.items()) {
    const auto tokenizer = open(kind);
    const auto encoder = tokenizer->encoder();
    const std::string text = draw_text(2000);
    Ids ids;
    size_t done = 0;
    for (size_t at = 0; at < text.size(); at += 1 + random() % 12) {
      const size_t cut = tokenizer->last_cut(std::string_view(text).substr(at, 1 + random() % 12));
      if (cut == 0 || at + cut <= done) continue;
      encoder->encode(text.substr(done, at + cut - done), done > 0, ids);
      done = at + cut;
    }
    encoder->encode(text.substr(done), done > 0, ids);
    EXPECT_TRUE(ids == tokenizer->encode(text)) << name;
    EXPECT_EQ(done == 0, name == "anchors" || name == "sentencepiece unigram") << name;
  }
}

TEST_F(TokenizerKinds, FindCutsInProseCodeAndChinese) {
  for (const char* name : {"gpt2", "neox", "llama3", "qwen", "smollm", "falcon", "deepseek", "tekken",
                           "llama2", "metaspace first", "gemma", "sentencepiece bpe"}) {
    const auto tokenizer = open(kinds.at(name));
    for (const char* sort : {"prose", "code", "chinese"}) {
      const std::string text = expected.at(sort).get<std::string>() + expected.at(sort).get<std::string>();
      EXPECT_GE(tokenizer->last_cut(text), text.size() / 2) << name << ", " << sort;
    }
  }
}

// In a group, a pattern means the same but is not recognised.
TEST_F(TokenizerKinds, ScanKnownPatternsAsTheirRegularExpressionsDo) {
  Tree gpt2 = kinds.at("qwen");
  const Tree::json_pointer regex("/patch/pre_tokenizer/pretokenizers/0/pattern/Regex");
  gpt2[regex] = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  for (Tree kind : {gpt2, kinds.at("qwen"), kinds.at("llama3")}) {
    const auto scanning = open(kind);
    kind[regex] = "(" + kind[regex].get<std::string>() + ")";
    const auto matching = open(kind);
    for (int trial = 0; trial < 1000; ++trial) {
      const std::string text = draw_text(12);
      ASSERT_EQ(scanning->encode(text), matching->encode(text)) << text;
    }
  }
}

// Quadratic time would take many minutes.
TEST_F(TokenizerKinds, TakeVeryLongRunsInTheirStride) {
  for (const char* name : {"gpt2", "qwen", "tekken", "llama2"}) {
    const auto tokenizer = open(kinds.at(name));
    for (const std::string unit : {"a", " ", "1", "-", "\u65e5", " a", "\n ", "<|endoftext|"}) {
      std::string text;
      while (text.size() < 200'000) text += unit;
      text += "x";
      EXPECT_TRUE(text_of(*tokenizer, tokenizer->encode(text)) == text) << name << ", " << unit;
    }
  }
  std::string mixed;
  std::string below;
  std::string above;
  for (int i = 0; i < 100'000; ++i) {
    mixed += "\u0301\u0323";
    below += "\u0323";
    above += "\u0301";
  }
  const auto tokenizer = open(kinds.at("qwen"));
  EXPECT_TRUE(text_of(*tokenizer, tokenizer->encode(mixed)) == below + above);
  const auto unigram = open(kinds.at("sentencepiece unigram"));
  EXPECT_EQ(text_of(*unigram, unigram->encode(std::string(2'000'000, '~'))), "<unk>");
}

TEST_F(TokenizerKinds, StayRightWhenTheirMemoryOfWordsOverflows) {
  const auto tokenizer = open(kinds.at("gpt2"));
  std::string text;
  while (text.size() < 1'500'000) {
    text += ' ';
    for (size_t left = 1 + random() % 40; left > 0; --left) text += "aeht"[random() % 4];
  }
  text += text;
  EXPECT_TRUE(text_of(*tokenizer, tokenizer->encode(text)) == text);
}

// Prepared data and checkpoints hold these.
TEST_F(TokenizerKinds, HaveFingerprintsThatDifferAndNeverChange) {
  std::map<std::string, std::string> fingerprints;
  std::set<std::string> different;
  for (const auto& [name, kind] : kinds.items())
    different.insert(fingerprints[name] = open(kind)->fingerprint());
  EXPECT_EQ(different.size(), kinds.size());
  EXPECT_EQ(fingerprints.at("gpt2"), "de4c4d5974da5e92");
  EXPECT_EQ(fingerprints.at("llama2"), "dafc540cb24ac68b");
  EXPECT_EQ(fingerprints.at("sentencepiece bpe"), "aa977657f09b7b63");
  EXPECT_EQ(to_hexadecimal(checksum_of(Tree(fingerprints).dump())), "f88a5a4e1ff1d57d");
}

TEST_F(TokenizerKinds, OfSentencePieceAreStoredAndReopenedThoughAJsonLiesBeside) {
  const std::string named = scratch.write("source/Spiece.MODEL", read_file(fixture + "bpe.model"));
  scratch.write("source/tokenizer.model", read_file(fixture + "unigram.model"));
  const auto fingerprint_at = [](const std::string& path) { return open_tokenizer(path, {})->fingerprint(); };
  EXPECT_EQ(fingerprint_at(scratch / "source"), fingerprint_at(fixture + "unigram.model"));
  scratch.write("source/tokenizer.json", read_file(fixture + "bytes.json"));
  EXPECT_EQ(fingerprint_at(scratch / "source"), fingerprint_at(fixture + "bytes.json"));
  EXPECT_EQ(open_tokenizer(named, {})->end_of_document(), 2);

  scratch.write("source/tokenizer_config.json", R"({"eos_token": "<s>"})");
  make_folder(scratch / "stored");
  TokenizerFiles(named).write_to(scratch / "stored");
  proto::TokenizerInfo alone;
  alone.set_stands_alone(true);
  EXPECT_EQ(open_tokenizer(scratch / "stored", alone)->fingerprint(), fingerprint_at(fixture + "bpe.model"));
  EXPECT_EQ(open_tokenizer(scratch / "stored", alone)->end_of_document(), 1);
  scratch.write("used/tokenizer.json", "{}");
  EXPECT_THAT([&] { TokenizerFiles(named).write_to(scratch / "used"); },
              RefusedWith("tokenizer.json already exists"));
}

TEST_F(TokenizerKinds, OfSentencePieceAreRefusedIfDamaged) {
  proto::SentencePieceModel model;
  ASSERT_TRUE(model.ParseFromString(read_file(fixture + "unigram.model")));
  std::string table(4 + 1024 + 1, '\0');
  table[1] = 4;  // a trie of 1,024 bytes, which maps nothing
  const auto reopen = [&] {
    model.mutable_normalizer()->set_precompiled_charsmap(table);
    return open_tokenizer(scratch.write("table.model", model.SerializeAsString()), {});
  };
  EXPECT_EQ(reopen()->encode("the"), open(kinds.at("sentencepiece unigram"))->encode("the"));
  table[7] = 0x7f;  // the root's offset
  EXPECT_THAT(reopen, RefusedWith("table is damaged"));
  table.clear();
  model.mutable_pieces(9)->set_text(std::string("a\0b", 3));
  EXPECT_THAT(reopen, RefusedWith("cannot use"));
}

// Some of the texts lie across two of the blocks that are validated.
TEST_F(TokenizerKinds, FindInvalidUtf8WhereUtf8procDoes) {
  const std::string_view odd = "\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xed\xef\xf0\xf4\xf5\xff";
  for (int trial = 0; trial < 20'000; ++trial) {
    std::string text = std::string(random() % 70 + (trial % 7 == 0 ? 4020 : 0), 'a') + draw_text(trial % 20);
    std::string stray;
    for (int count = trial % 5; count > 0; --count) stray += odd[random() % (stray.empty() ? odd.size() : 7)];
    text.insert(random() % (text.size() + 1), stray);
    size_t sound = 0;
    for (utf8proc_int32_t character = 0; sound < text.size();) {
      const auto size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(&text[sound]),
                                         static_cast<utf8proc_ssize_t>(text.size() - sound), &character);
      if (size <= 0) break;
      sound += size;
    }
    ASSERT_EQ(find_invalid_utf8(text), sound == text.size() ? std::string::npos : sound) << trial;
  }
}

}  // namespace
}  // namespace kerf::test

#include "data/tokenizer/tokenizer.h"

#include <nlohmann/json.hpp>

#include "core/stopwatch.h"
#include "tests/support/datasets.h"
#include "tests/support/files.h"

// The expected ids are the `tokenizers` library's; fixtures/make_tokenizer.py made the files.
namespace kerf::test {
namespace {

using Json = nlohmann::json;
using TokenIds = std::vector<int32_t>;

class Bpe : public testing::Test {
 protected:
  const std::string fixture = KERF_SOURCE_DIR "/tests/fixtures/tokenizer/";
  const Json original = Json::parse(read_file(fixture + "tokenizer.json"));
  const Json expected = Json::parse(read_file(fixture + "expected.json"));
  const std::unique_ptr<Tokenizer> tokenizer = open_tokenizer(fixture, {});
  const Scratch scratch;

  std::unique_ptr<Tokenizer> patched(const Json& patch, const proto::TokenizerInfo& info = {}) const {
    Json file = original;
    file.merge_patch(patch);
    return open_tokenizer(scratch.write("tokenizer.json", file.dump()), info);
  }

  static std::string decode_all(const Tokenizer& decoder, const TokenIds& ids) {
    std::string text;
    for (const int32_t id : ids) text += decoder.decode(id);
    return text;
  }
};

TEST_F(Bpe, GivesTheReferenceLibrarysIds) {
  ASSERT_EQ(expected.at("variants").size(), 4);
  for (const Json& variant : expected.at("variants")) {
    const auto variety = patched(variant.at("patch"));
    for (size_t i = 0; i < expected.at("texts").size(); ++i) {
      const auto text = expected.at("texts")[i].get<std::string>();
      EXPECT_EQ(variety->encode(text), variant.at("ids")[i].get<TokenIds>()) << text << variant.at("patch");
    }
  }
}

TEST_F(Bpe, DecodesToTheSameBytesAsDoesTheBytesTokenizer) {
  const ByteTokenizer bytes;
  for (const Tokenizer* each : std::array<const Tokenizer*, 2>{tokenizer.get(), &bytes}) {
    for (const auto& text : expected.at("texts").get<std::vector<std::string>>()) {
      EXPECT_EQ(decode_all(*each, each->encode(text)), text);
    }
    EXPECT_EQ(decode_all(*each, {-1, each->vocab()}), "");
  }
  EXPECT_EQ(tokenizer->vocab(), 400);
  EXPECT_EQ(bytes.encode("aé"), (TokenIds{'a', 0xc3, 0xa9}));
  EXPECT_THAT([&] { tokenizer->encode("caf\xe9"); }, RefusedWith("0xe9 at offset 3"));
}

TEST_F(Bpe, ReadsMergesAsStringsOrPairs) {
  Json lines = Json::array();
  for (const Json& pair : original.at("model").at("merges")) {
    lines.push_back(pair.at(0).get<std::string>() + " " + pair.at(1).get<std::string>());
  }
  const auto early = patched({{"model", {{"merges", lines}, {"type", nullptr}}}});
  const auto prose = expected.at("texts")[2].get<std::string>();
  EXPECT_EQ(early->encode(prose), tokenizer->encode(prose));
  EXPECT_EQ(early->fingerprint(), tokenizer->fingerprint());
  std::swap(lines[0], lines[1]);
  EXPECT_NE(patched({{"model", {{"merges", lines}}}})->fingerprint(), tokenizer->fingerprint());
}

// Quadratic time would take many minutes.
TEST_F(Bpe, TakesVeryLongWordsInItsStride) {
  const Stopwatch stopwatch;
  for (const std::string unit : {"a", " ", "1", "-", "日", " a"}) {
    std::string text;
    while (text.size() < 400'000) text += unit;
    text += "x";
    EXPECT_TRUE(decode_all(*tokenizer, tokenizer->encode(text)) == text) << unit;
  }
  EXPECT_LT(stopwatch.seconds(), 60);
}

TEST_F(Bpe, RefusesWhatItLacksByName) {
  for (const auto& [patch, words] : std::vector<std::pair<std::string, std::string>>{
           {R"({"normalizer": {"type": "NFC"}})", "the normalizer NFC"},
           {R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits"}]}})",
            "the pre_tokenizer Sequence of Digits"},
           {R"({"pre_tokenizer": null})", "no pre_tokenizer"},
           {R"({"pre_tokenizer": {"use_regex": false}})", "pre_tokenizer.use_regex=false"},
           {R"({"decoder": {"type": "Metaspace"}})", "the decoder Metaspace"},
           {R"({"post_processor": {"type": "Sequence", "processors": [{"type": "New"}]}})",
            "post_processor New"},
           {R"({"truncation": {"max_length": 5}})", "the option truncation"},
           {R"({"model": {"type": "Unigram"}})", "the model Unigram"},
           {R"({"model": {"type": null, "merges": null, "vocab": []}})", "the model Unigram"},
           {R"({"model": {"dropout": 0.1}})", "model.dropout=0.1"},
           {R"({"model": {"byte_fallback": true}})", "model.byte_fallback=true"},
           {R"({"model": {"ignore_merges": true}})", "model.ignore_merges=true"},
           {R"({"model": {"end_of_word_suffix": "</w>"}})", "model.end_of_word_suffix"},
           {R"({"model": {"novelty": 1}})", "the option model.novelty"},
           {R"({"model": {"unk_token": "a", "vocab": {"~": null}}})", "model.unk_token for the byte 0x7e"},
           {R"({"added_tokens": [{"content": "x", "single_word": true}]})", "single_word=true"}}) {
    const Json change = Json::parse(patch);
    EXPECT_THAT([&] { patched(change); },
                testing::ThrowsMessage<UnsupportedTokenizer>(testing::HasSubstr(words)));
  }
}

TEST_F(Bpe, NamesTheFaultInABrokenFile) {
  for (const auto& [patch, words] : std::vector<std::pair<std::string, std::string>>{
           {R"({"model": null})", "it has no model"},
           {R"({"model": {"vocab": []}})", "cannot use"},
           {R"({"model": {"vocab": {"new": -1}}})", "`new` has the id -1"},
           {R"({"model": {"vocab": {"~new": 5}}})", "shares the id 5"},
           {R"({"model": {"merges": ["a b c"]}})", "is not a pair"},
           {R"({"model": {"merges": ["~ ~"]}})", "needs `~~`"},
           {R"({"added_tokens": [{"content": "<x>", "id": 7, "lstrip": false, "rstrip": false}]})",
            "where 400 is due"}}) {
    const Json change = Json::parse(patch);
    EXPECT_THAT([&] { patched(change); }, RefusedWith(words));
  }
  EXPECT_THAT([&] { open_tokenizer(scratch.write("cut.json", "{"), {}); },
              RefusedWith("cut.json is not JSON"));
}

TEST_F(Bpe, EndsDocumentsAsTheNearestSettingSays) {
  proto::TokenizerInfo info;
  const auto end = [&] { return patched(Json::object(), info)->end_of_document(); };
  EXPECT_EQ(end(), std::nullopt);
  info.add_eos_ids(5);
  EXPECT_EQ(end(), 5);
  scratch.write("config.json", R"({"eos_token_id": 400})");
  EXPECT_EQ(end(), std::nullopt);
  scratch.write("config.json", R"({"eos_token_id": [7, 8]})");
  scratch.write("tokenizer_config.json", R"({"eos_token": null})");
  EXPECT_EQ(end(), 7);
  scratch.write("tokenizer_config.json", R"({"eos_token": {"content": "<|endoftext|>"}})");
  EXPECT_EQ(end(), 0);
}

TEST_F(Bpe, ReadsEachTextFileAsADocument) {
  const proto::DataConfig data =
      data_of({scratch.write("windows", "\xef\xbb\xbfthe\r\n\r\nother"), scratch.write("empty", "")});
  const std::vector<int64_t> ids =
      ids_in(open_dataset(data, text_in_memory({*tokenizer, 0})).training.sources.at(0));
  EXPECT_THAT(ids, testing::ElementsAreArray(tokenizer->encode("the\n\nother<|endoftext|><|endoftext|>")));
}

TEST(Tokenizer, OfAModelIsBytesOnlyOnEvidence) {
  const Scratch scratch;
  proto::TokenizerInfo info;
  EXPECT_THAT([&] { open_tokenizer(scratch.path(), info); }, RefusedWith("has no tokenizer files"));
  info.add_eos_ids(256);
  EXPECT_EQ(open_tokenizer(scratch.path(), info)->vocab(), 257);
  scratch.write("tokenizer.model", "");
  EXPECT_THAT([&] { open_tokenizer(scratch.path(), info); }, RefusedWith("has a tokenizer.model"));
}

}  // namespace
}  // namespace kerf::test

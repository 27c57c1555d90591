#include "data/tokenizer/tokenizer.h"

#include <nlohmann/json.hpp>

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

TEST_F(Bpe, RefusesWhatItLacksByName) {
  for (const auto& [patch, words] : std::vector<std::pair<std::string, std::string>>{
           {R"({"normalizer": {"type": "Precompiled"}})", "the normalizer Precompiled"},
           {R"({"normalizer": {"type": "NFC", "novelty": 1}})", "the option normalizer.novelty"},
           {R"({"pre_tokenizer": {"type": "Sequence", "add_prefix_space": null, "trim_offsets": null,
                "use_regex": null, "pretokenizers": [{"type": "UnicodeScripts"}]}})",
            "the pre_tokenizer UnicodeScripts"},
           {R"({"decoder": {"type": "CTC"}})", "the decoder CTC"},
           {R"({"post_processor": {"type": "Sequence", "processors": [{"type": "New"}]}})",
            "post_processor New"},
           {R"({"novelty": {"max_length": 5}})", "the option novelty"},
           {R"({"model": {"type": "Unigram"}})", "the model Unigram"},
           {R"({"model": {"type": null, "merges": null, "vocab": []}})", "the model Unigram"},
           {R"({"model": {"dropout": 0.1}})", "model.dropout=0.1"},
           {R"({"model": {"end_of_word_suffix": "</w>"}})", "model.end_of_word_suffix"},
           {R"({"model": {"novelty": 1}})", "the option model.novelty"}}) {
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
           {R"({"model": {"vocab": {"new": 9000000}}})", "far beyond the 401 tokens"},
           {R"({"model": {"vocab": {"\u001b": 1e30}}})", "`\\x1b` has the id"},
           {R"({"model": {"unk_token": "new", "vocab": {"~": null}}})", "`new` is not in the vocabulary"},
           {R"({"normalizer": {"type": "Strip", "strip_left": 1, "strip_right": true}})",
            "strip_left is 1, but must be true or false"},
           {R"({"model": {"merges": [["a", "b"], ["a", ["b"]]]}})", "merge 2 is not a pair"},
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

Json replacing(const std::string& regex, const std::string& content = "") {
  return {{"type", "Replace"}, {"pattern", {{"Regex", regex}}}, {"content", content}};
}

TEST_F(Bpe, RefusesPatternsThatPcre2WouldReadOtherwise) {
  for (const auto& [regex, words] :
       std::vector<std::pair<std::string, std::string>>{{R"(\p{Han})", R"(the class \p{Han})"},
                                                        {R"(\h)", R"(the escape \h)"},
                                                        {"a{1,3}+", "a repeat of a repeat"},
                                                        {"[a-z&&[^b]]", "&& in a class"},
                                                        {"(?m).", "the group (?m)"},
                                                        {"(?i:ss)", "ligature"},
                                                        {"(a", "an unclosed ("},
                                                        {std::string(100, '('), "deep nesting"}}) {
    const Json change{{"normalizer", replacing(regex)}};
    EXPECT_THAT([&] { patched(change); },
                testing::ThrowsMessage<UnsupportedTokenizer>(testing::HasSubstr(words)));
  }
}

TEST_F(Bpe, HasLimits) {
  const auto normalized_by = [&](size_t count, const Json& step) {
    return patched({{"normalizer", {{"type", "Sequence"}, {"normalizers", std::vector(count, step)}}}});
  };
  EXPECT_THAT([&] { normalized_by(33, replacing("a")); }, RefusedWith("more than 32 steps"));
  EXPECT_THAT([&] { normalized_by(9, replacing("a", "aaaa")); }, RefusedWith("over 4096 times as long"));
  EXPECT_THAT([&] { normalized_by(1, replacing(std::string(4097, 'a'))); },
              RefusedWith("at most 4096 bytes"));
  EXPECT_THAT([&] { normalized_by(1, replacing("(a|aa)+$"))->encode(std::string(99, 'a') + "b"); },
              RefusedWith("backtracks too much"));
  EXPECT_EQ(normalized_by(1, replacing("(a|bc)+"))->encode(std::string(100'000, 'a')), TokenIds{});
  const std::string deep = scratch.write("deep.json", std::string(100'000, '['));
  EXPECT_THAT([&] { open_tokenizer(deep, {}); }, RefusedWith("nests deeper than 64"));
  fs::resize_file(deep, 1 << 28);
  EXPECT_THAT([&] { open_tokenizer(deep, {}); }, RefusedWith("256"));
}

TEST_F(Bpe, HasAFingerprintOfItsRulesAndNotOfTheirSpelling) {
  const std::string respelled = scratch.write("respelled.json", "\xef\xbb\xbf" + original.dump(2, ' ', true));
  EXPECT_EQ(open_tokenizer(respelled, {})->fingerprint(), tokenizer->fingerprint());
  const Json none{{"type", "Sequence"}, {"normalizers", Json::array()}};
  EXPECT_EQ(patched({{"normalizer", none}, {"decoder", nullptr}})->fingerprint(), tokenizer->fingerprint());
  EXPECT_NE(patched({{"added_tokens", nullptr}})->fingerprint(), tokenizer->fingerprint());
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
  EXPECT_THAT([&] { open_tokenizer(scratch.path(), info); }, RefusedWith("is not a SentencePiece model"));
}

}  // namespace
}  // namespace kerf::test

#include "data/tokenizer/tokenizer.h"
#include "tests/support/working_folder.h"

namespace kerf::test {
namespace {

using testing::ElementsAre;

class SettingsFiles : public testing::Test {
 protected:
  std::unique_ptr<Tokenizer> under(const std::map<std::string, std::string>& files) const {
    fs::remove_all(scratch / "own");
    scratch.write("own/tokenizer.json", byte_level_json(false).dump());
    for (const auto& [name, text] : files) scratch.write("own/" + name, text);
    return open_tokenizer(scratch / "own", {});
  }

  const Scratch scratch;
};

TEST_F(SettingsFiles, AddTokensFromEachFileThatTransformersReads) {
  const char* config =
      R"({"added_tokens_decoder": {"1000": {"content": "<b>", "lstrip": true}, "258": {"content": "<a>"}},
                           "pad_token": "<pad>"})";
  EXPECT_THAT(under({{"tokenizer_config.json", config}})->encode("x <b> <a><pad>"),
              ElementsAre('x', 259, ' ', 258, 260));
  const std::pair<const std::string, std::string> added{"added_tokens.json", R"({"<b>": 259, "<a>": 258})"};
  const auto older = under({added, {"special_tokens_map.json", R"({"eos_token": {"content": "<end>"}})"}});
  EXPECT_THAT(older->encode("<a><b>"), ElementsAre(258, 259));
  EXPECT_EQ(older->end_of_document(), 260);
  EXPECT_EQ(under({added, {"tokenizer_config.json", R"({"added_tokens_decoder": {}})"}})->vocab(), 258);
  EXPECT_THAT(under({{"tokenizer_config.json", R"({"split_special_tokens": true})"}})->encode("<s>"),
              ElementsAre('<', 's', '>'));
  const char* named =
      R"({"a": {"b": 1}, "extra_special_tokens": {"image_token": "<i>", "boi_token": "<b>"}})";
  EXPECT_THAT(under({{"tokenizer_config.json", named}})->encode("<i><b>"), ElementsAre(258, 259));
  EXPECT_THAT([&] { under({{"added_tokens.json", R"({"<a>": "x"})"}}); }, RefusedWith("gives `<a>` no id"));
}

TEST_F(SettingsFiles, OfTruncationAndPaddingAreIgnored) {
  nlohmann::json file = byte_level_json(false);
  file["truncation"] = {{"max_length", 2}};
  file["padding"] = {{"strategy", {{"Fixed", 8}}}};
  EXPECT_THAT(under({{"tokenizer.json", file.dump()}})->encode("abc"), ElementsAre('a', 'b', 'c'));
}

TEST_F(SettingsFiles, BesideASentencePieceModelCountAsInTransformers) {
  const std::string model = scratch.write(
      "pieces/tokenizer.model", read_file(KERF_SOURCE_DIR "/tests/fixtures/tokenizer_kinds/bpe.model"));
  scratch.write("pieces/tokenizer_config.json",
                R"({"add_bos_token": true, "additional_special_tokens": ["<tool>"]})");
  const auto alone = open_tokenizer(model, {});
  const auto folder = open_tokenizer(scratch / "pieces", {});
  std::vector<int32_t> wanted = alone->encode("the river");
  wanted.insert(wanted.end(), {alone->vocab(), 2});
  EXPECT_EQ(folder->encode("the river<tool></s>"), wanted);
  EXPECT_THAT(folder->start_of_document(), ElementsAre(1));
  EXPECT_THAT(alone->start_of_document(), ElementsAre(1));
}

}  // namespace
}  // namespace kerf::test

// The files by which transformers tokenizes and stops. bench/export_ids.py holds them against transformers
// itself.
#include "data/tokenizer/steps/known_patterns.h"
#include "data/tokenizer/tokenizer.h"
#include "tests/support/working_folder.h"

namespace kerf::test {
namespace {

using nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;

class Export : public testing::Test {
 protected:
  std::unique_ptr<Tokenizer> exported(const Words& keys) const {
    fs::remove_all(cwd / "out");
    cwd.make_base("out", keys);
    return open_tokenizer(cwd / "out", {});
  }

  const WorkingFolder cwd;
};

TEST_F(Export, OfBytesHasATokenizerThatSeeksNoSpecialToken) {
  const auto tokenizer = exported({});
  const std::string text = "caf\u00e9 <|endoftext|>";
  EXPECT_EQ(tokenizer->encode(text), ByteTokenizer().encode(text));
  EXPECT_EQ(tokenizer->end_of_document(), 256);
  EXPECT_EQ(tokenizer->fingerprint(), "bytes");
  EXPECT_EQ(cwd.json("out/tokenizer_config.json").at("tokenizer_class"), "PreTrainedTokenizerFast");
}

TEST_F(Export, StartsAndEndsDocumentsAsTrainingDid) {
  cwd.write_tokenizer("with", true, {{"tokenizer_class", "LlamaTokenizer"}});
  cwd.write_tokenizer("without", false);
  EXPECT_THAT(exported({"data.tokenizer=with"})->start_of_document(), ElementsAre(256));
  EXPECT_EQ(cwd.json("out/tokenizer_config.json").at("tokenizer_class"), "PreTrainedTokenizerFast");
  EXPECT_THAT(exported({"data.tokenizer=with", "data.bos=none"})->start_of_document(), ElementsAre());
  const auto swapped = exported({"data.tokenizer=without", "data.bos=</s>", "data.eod=<s>"});
  EXPECT_THAT(swapped->start_of_document(), ElementsAre(257));
  EXPECT_EQ(swapped->end_of_document(), 256);
  EXPECT_EQ(cwd.json("out/config.json").at("bos_token_id"), 257);
}

TEST_F(Export, KeepsStopsPaddingAndAllChatTemplates) {
  cwd.write_tokenizer("own", false,
                      {{"pad_token", "<pad>"}, {"additional_special_tokens", {"<turn>", "<call>"}}});
  cwd.write("own/chat_template.jinja", "plain");
  cwd.write("own/additional_chat_templates/tool_use.jinja", "tools");
  cwd.write("own/generation_config.json", R"({"eos_token_id": [257, 260], "temperature": 0.6})");
  cwd.make_base("base", {"data.tokenizer=own"});
  exported({"model.from=base", "data.eod=<turn>"});
  const json generation = cwd.json("out/generation_config.json");
  EXPECT_EQ(generation.at("eos_token_id"), json({259, 257, 260}));
  EXPECT_EQ(generation.at("temperature"), 0.6);
  EXPECT_EQ(cwd.json("out/config.json").at("pad_token_id"), 258);
  EXPECT_EQ(cwd.json("out/tokenizer.json").at("added_tokens").back().at("id"), 260);
  EXPECT_EQ(read_file(cwd / "out/chat_template.jinja"), "plain");
  EXPECT_EQ(read_file(cwd / "out/additional_chat_templates/tool_use.jinja"), "tools");
}

TEST_F(Export, IsAQwen2OnlyWithQwensTokenizer) {
  const Words words{"--data", "book.jsonl", "--seq-len", "16", "--json"};
  cwd.train({"model.preset=qwen2"});
  EXPECT_THAT(cwd.run({"export", "runs/run", "--out", "bytes"}), HasSubstr("as llama"));
  const auto loss = [&](const char* model) {
    return json::parse(cwd.run(Words{"eval", model} + words)).at("loss");
  };
  EXPECT_NEAR(loss("bytes"), loss("runs/run"), 1e-6);

  cwd.train({"model.preset=qwen2", "model.window=4", "run.dir=runs/windowed"});
  EXPECT_THAT(cwd.run({"export", "runs/windowed", "--out", "windowed"}), HasSubstr("as smollm3"));
  EXPECT_NEAR(loss("windowed"), loss("runs/windowed"), 1e-6);

  cwd.write_tokenizer("qwen", false);
  json file = byte_level_json(false);
  file["normalizer"] = {{"type", "NFC"}};
  file["pre_tokenizer"] = {
      {"type", "Sequence"},
      {"pretokenizers",
       {{{"type", "Split"}, {"pattern", {{"Regex", kQwenPattern}}}, {"behavior", "Isolated"}},
        {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}}}}};
  cwd.write("qwen/tokenizer.json", file.dump());
  exported({"model.preset=qwen2", "data.tokenizer=qwen"});
  EXPECT_EQ(cwd.json("out/config.json").at("model_type"), "qwen2");
}

TEST_F(Export, OfASentencePieceModelHasATokenizerJsonWithItsIds) {
  const std::string model = KERF_SOURCE_DIR "/tests/fixtures/tokenizer_kinds/bpe.model";
  const auto tokenizer = exported({"data.tokenizer=" + model});
  ASSERT_TRUE(fs::exists(cwd / "out/tokenizer.json"));
  for (const char* text : {" The   river, in 1987.\n\nAnd then ", "a</s>b <s>", "caf\u00e9 \U0001f600"})
    EXPECT_EQ(tokenizer->encode(text), open_tokenizer(model, {})->encode(text)) << text;
}

}  // namespace
}  // namespace kerf::test

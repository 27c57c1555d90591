#include <cstdlib>

#include "coordinator/config/reader.h"
#include "coordinator/config/writer.h"
#include "proto/fields.h"
#include "tests/support/files.h"

namespace kerf::test {
namespace {

using namespace std::string_literals;

proto::Config config_from(const std::string& yaml, const std::vector<std::string>& overrides = {}) {
  const Scratch scratch;
  return read_config(scratch.write("mon été.yaml", yaml), overrides);
}

void expect_same_config(const std::string& written, const std::string& clean) {
  EXPECT_EQ(proto::one_line(config_from(written)), proto::one_line(config_from(clean))) << written;
}

template <class Unit>
std::string bytes_of_units(std::basic_string_view<Unit> text, bool is_big_endian) {
  std::string bytes;
  for (const Unit unit : text) {
    for (size_t i = 0; i < sizeof(Unit); ++i)
      bytes += static_cast<char>(unit >> (8 * (is_big_endian ? sizeof(Unit) - 1 - i : i)));
  }
  return bytes;
}

TEST(ConfigSyntax, EveryWayOfSavingGivesTheSameConfig) {
  const std::string clean = "data:\n  train: é 😀.txt\n";
  expect_same_config("\ufeffdata:\r\n  train: é 😀.txt", clean);
  expect_same_config("# a\ndata:\r  train: é 😀.txt\r", clean);
  expect_same_config("%YAML 1.2\n---\ndata: {train: !!str é 😀.txt}\n...\n---\n", clean);
  expect_same_config("{\n\t\"data\":{\"train\":[\"\\u00e9 \\ud83d\\ude00.txt\"]},\n\t\"run\":null}", clean);
  for (const bool is_big_endian : {false, true}) {
    for (const size_t first : {0, 1}) {  // with the mark, and without
      constexpr std::u16string_view kHalves = u"\ufeffdata:\r\n  train: é 😀.txt";
      constexpr std::u32string_view kWholes = U"\ufeffdata:\r  train: é 😀.txt";
      expect_same_config(bytes_of_units(kHalves.substr(first), is_big_endian), clean);
      expect_same_config(bytes_of_units(kWholes.substr(first), is_big_endian), clean);
    }
  }
  for (const char* empty : {"", "\ufeff", "# nothing", "---\n", "~", "{}", "model:\ndata: ~"})
    EXPECT_EQ(proto::one_line(config_from(empty)), "") << empty;
  EXPECT_EQ(config_from(R"({"data": {"eod": "\u0004\u007f\u0085\u2028\ufeff\/\"\u0022"}})").data().eod(),
            "\x04\x7f\u0085\u2028\ufeff/\"\"");
  EXPECT_EQ(config_from(R"({"run": {"dir": "\\ud83d\\ude00"}})").run().dir(), R"(\ud83d\ude00)");
}

TEST(ConfigSyntax, WordsAndNumbersHaveSeveralSpellings) {
  expect_same_config(
      "model: {preset: GPT-NeoX, qk_norm: false}\nparallel: {schedule: Zero-Bubble}\ntrain: {steps: ' 5.0 "
      "'}\n"
      "data: {format: llm.c, train: [{path: a, weight: 1.5B, format: nanoGPT}]}",
      "model: {preset: gpt_neox, qk_norm: off}\nparallel: {schedule: zero_bubble}\ntrain: {steps: 5}\n"
      "data: {format: llmc, train: [{path: a, weight: 1500000000, format: nanogpt}]}");
}

TEST(ConfigSyntax, APathMayStartAtHome) {
  const char* home = std::getenv("HOME");
  if (home == nullptr) GTEST_SKIP() << "there is no HOME";
  const proto::Config config = config_from("data: {train: ~/a, eod: ~/b}", {"run.dir=~/c"});
  EXPECT_EQ(config.data().train(0).path(), fs::path(home) / "a");
  EXPECT_EQ(config.data().eod(), "~/b");
  EXPECT_EQ(config.run().dir(), fs::path(home) / "c");
}

TEST(ConfigSyntax, OwnKeysBeatMergedOnesAndEarlierBeatLater) {
  expect_same_config(R"(
x-small: &small {layers: 2, width: 64, heads: 2, rope: {base: 5, dims: 4}}
x-deep: &deep {<<: *small, layers: 8}
.web: &web {weight: 3, field: body}
x-whole: &whole {train: {steps: 7}, run: {dir: lost}}
<<: *whole
run: {stop_after: 1}
model:
  heads: ~
  <<: [*deep, {layers: 9, vocab: 11}]
  rope: {base: 7}
data:
  train: &sources
    - {<<: *web, path: a}
    - path: b
      weight: 1
      <<: *web
  validation: *sources
)",
                     R"(
run: {stop_after: 1}
train: {steps: 7}
model: {layers: 8, width: 64, vocab: 11, rope: {base: 7}}
data:
  train: [{path: a, weight: 3, field: body}, {path: b, weight: 1, field: body}]
  validation: [{path: a, weight: 3, field: body}, {path: b, weight: 1, field: body}]
)");
}

TEST(ConfigSyntax, TextStaysAsItIsAndIsWrittenBack) {
  for (const std::string token : {"<|endoftext|>", "123", "</s>", "1_000", "True", "auto", "<<"})
    EXPECT_EQ(config_from("data:\n  eod: " + token).data().eod(), token);
  EXPECT_EQ(config_from(R"(data: {eod: "é\_\N\xe9"})").data().eod(), "é\u00a0\u0085é");
  for (const std::string& token : {"<|endoftext|>"s, "007"s, "[EOS]"s, "null"s, "~"s, "\n"s, " "s, "\0\x04"s,
                                   "\u00a0\u0085\ufeff\u2028"s, "\ufffe"s, "caf\xe9"s, "\xc0\x80"s}) {
    proto::Config config;
    config.mutable_data()->set_eod(token);
    EXPECT_EQ(config_from(to_yaml(config)).data().eod(), token);
  }
}

TEST(ConfigSyntax, WhatIsBrokenOrAmbiguousGetsItsLineAndCause) {
  for (const auto& [yaml, words] : std::vector<std::pair<std::string, std::string>>{
           {"run:\n  dir: caf\xe9", "mon été.yaml:2: the byte 0xe9 is not valid UTF-8"},
           {"run:\n\n  dir: a\x04", ":3: the byte 0x04 is a control character"},
           {"\xff\xfe#\0\n\0\x3d\xd8#\0"s, ":2: this is not valid UTF-16LE"},
           {"run:\n  dir: \"a\ntrain:\n  steps: 5\n",
            ":2: a quote on this line or a later one is never closed"},
           {"```yaml\nrun: {}\n```", ":1: this is not valid YAML: unknown token; remove Markdown's"},
           {"// mine\n{\n \"run\": {}\n}", "a comment starts with #, not //"},
           {"{\"run\": {\"dir\": \"\\ud83d\\ude00\\\"\\n\",\n\"dir\": \"b\"}}", ":2: run.dir is given twice"},
           {"{},", ":1: this is not valid YAML: nothing can start here"},
           {R"(run: {dir: "C:\data"})", "backslashes needs single quotes"},
           {R"(run: {dir: "a\0b"})", R"(run.dir=a\x00b has a zero byte)"},
           {"data:\n  train: *.txt", ":2: this is not valid YAML: the referenced anchor is not defined"},
           {"data:\n  train: !include more.yaml", ":2: kerf has no tag !include"},
           {"data:\n  eod: [EOS]", ":2: data.eod must be a single value; a text with brackets"},
           {"train: {steps: 10.000}", "train.steps=10.000 is ambiguous; write 10 or 10_000"},
           {"run: {time_limit: 30m}", "run.time_limit=30m is not a number"},
           {"train.steps: 5", "write steps indented under `train:`"},
           {"MODEL: {}", "did you mean model?"},
           {"model:\n  layers: 1\n  run: {}", ":3: unknown key model.run; run is a section"},
           {"base: &base {layers: 1}", "a key that only holds anchors starts with x-"},
           {"x-a: &a\n  layres: 1\nmodel: *a", ":2: unknown key model.layres; did you mean model.layers?"},
           {"x-a: &a\n  layers: 1\n  layers: 2\nmodel: {<<: *a}", ":3: model.layers is given twice"},
           {"model:\n  <<: {}\n  <<: {}", ":3: << is given twice"},
           {"model:\n  <<: base", ":2: << takes a section"},
           {"model: {'<<': {}}", "unknown key model.<<"},
           {"model: {[a]: 1}", "model must hold lines"},
           {"model: &a\n  <<: *a", ":2: this alias lies within the value that it names"}}) {
    EXPECT_THAT([&] { config_from(yaml); }, RefusedWith(words));
  }
}

TEST(ConfigSyntax, LimitsLieWellAboveRealUse) {
  std::string blend = "x-a: &a {weight: 2}\ndata:\n  train:\n";
  for (int i = 0; i < 3000; ++i) blend += fmt::format("  - {{<<: *a, path: part-{}}}\n", i);
  EXPECT_EQ(proto::one_line(config_from(blend).data().train(2999)), R"(path: "part-2999" weight: 2)");

  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_NO_THROW(config_from("x-a: " + nested(63)));
  for (const std::string& deep : {nested(64), nested(5000), "&a " + nested(63) + "\nx-b: [*a]"})
    EXPECT_THAT([&] { config_from("x-a: " + deep); }, RefusedWith("nests more than 64 levels deep"));

  EXPECT_THAT([] { config_from(std::string(1'000'001, '[')); }, RefusedWith("over 1.00M values"));

  const auto laughs = [](const std::string& first, int levels) {
    std::string yaml = "x-0: &0 " + first + "\n";
    for (int i = 0; i < levels; ++i) yaml += fmt::format("x-{0}: &{0} [*{1}, *{1}, *{1}, *{1}]\n", i + 1, i);
    return [=] { config_from(yaml); };
  };
  EXPECT_THAT(laughs("ha", 30),
              RefusedWith(":11: with its aliases written out, the config has over 1.00M values"));
  EXPECT_THAT(laughs(std::string(10'000, 'a'), 6), RefusedWith("32.0 MiB of text"));

  EXPECT_THAT([] { config_from(std::string(8 << 20, '#')); }, RefusedWith("must be under 8.00 MiB"));
  const std::string long_word(10'000, 'z');
  for (const std::string& yaml :
       {"run: {\"" + long_word.substr(9000) + "\": 1}", "train: {seed: " + long_word + "}"})
    EXPECT_THAT([&] { config_from(yaml); },
                testing::ThrowsMessage<InputError>(testing::ResultOf(
                    [](const std::string& message) { return message.size(); }, testing::Lt(500))));
}

}  // namespace
}  // namespace kerf::test

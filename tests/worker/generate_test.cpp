#include <cmath>

#include "tests/support/configs.h"
#include "tests/support/decoding.h"
#include "tests/support/runs.h"
#include "worker/kernels/cpu/cpu_device.h"
#include "worker/loops/decoder.h"
#include "worker/loops/sampler.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

TEST(Decoder, GivesTheLogitsOfTheFullPassForEveryPreset) {
  for (const std::string& switches : decoding_cases()) check_cached_decoding(*make_cpu_device(2), switches);
}

TEST(Decoder, CachesNoMoreThanTheArchitectureNeeds) {
  const auto device = make_cpu_device(1);
  const auto floats = [&](const std::string& switches) {
    const ModelSpec model = model_of("layers: 2 width: 64 heads: 8 vocab: 9 " + switches);
    return Decoder(model, *device, DType::float32, 1000).cache_bytes() / 4;
  };
  EXPECT_EQ(floats(""), 2 * 1000 * 2 * 64);
  EXPECT_EQ(floats("kv_heads: 2"), 2 * 1000 * 2 * 16);
  EXPECT_EQ(floats("kv_heads: 1 window: 10 pattern {} pattern {window: 0}"), (10 + 1000) * 2 * 8);
  EXPECT_EQ(floats("latent: true kv_rank: 12"), 2 * 1000 * (12 + 4));
}

// The share of many draws that each token gets, from probabilities 0.1, 0.4, 0.2 and 0.3.
std::vector<double> shares(const Sampling& sampling) {
  constexpr int kDraws = 20000;
  const std::vector logits{std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};
  std::vector<double> counts(logits.size());
  for (int draw = 0; draw < kDraws; ++draw) counts.at(sample(logits, sampling, draw)) += 1.0 / kDraws;
  return counts;
}

TEST(Sampler, FollowsTheTemperatureAndThenEachLimit) {
  const auto near = [](const std::vector<double>& wanted) {
    return testing::Pointwise(testing::DoubleNear(0.012), wanted);
  };
  EXPECT_THAT(shares({}), near({0.1, 0.4, 0.2, 0.3}));
  EXPECT_THAT(shares({.temperature = 0}), near({0, 1, 0, 0}));
  EXPECT_THAT(shares({.temperature = 1e-30}), near({0, 1, 0, 0}));
  EXPECT_THAT(shares({.temperature = 0.5}), near({1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}));
  EXPECT_THAT(shares({.top_k = 2}), near({0, 4 / 7.0, 0, 3 / 7.0}));
  EXPECT_THAT(shares({.top_p = 0.75}), near({0, 4 / 9.0, 2 / 9.0, 3 / 9.0}));
  EXPECT_THAT(shares({.top_p = 1e-9}), near({0, 1, 0, 0}));
  EXPECT_THAT(shares({.top_k = 3, .top_p = 0.75}), near({0, 4 / 7.0, 0, 3 / 7.0}));
  EXPECT_EQ(sample(std::vector(49, 1.0F), {.top_p = 1e-300}, 0), 0);
  EXPECT_THROW(sample(std::vector{1.0F, NAN}, {.temperature = 0}, 0), Error);
}

class Generate : public testing::Test {
 protected:
  const Workbench bench;

  Outcome generate(const Words& flags, int ranks = 1) const {
    return run_kerf(
        ranks, Words{"generate", bench.scratch() / "run", "train.device=cpu", "train.threads=1"} + flags);
  }
};

TEST_F(Generate, ContinuesTheTextThatItLearnedAndStopsWhereThatEnds) {
  for (int copy = 0; copy < 26; ++copy)
    bench.scratch().write(fmt::format("texts/{}", copy), "größer: to be, or not");
  bench.train(
      "run", {},
      {"data.train=" + bench.scratch() / "texts", "data.validation=~", "model.vocab=257", "data.seq_len=25",
       "model.init_std=0.05", "train.steps=150", "optimizer.eps=1e-8", "optimizer.lr=0.01"});
  const Outcome outcome = generate({"--prompt", "grö", "--temperature", "0"});
  EXPECT_EQ(outcome.out, "ßer: to be, or not\n");
  EXPECT_EQ(outcome.err, "");
  EXPECT_EQ(generate({"--prompt", "", "--temperature", "0", "--max-tokens", "4"}).out, "grö\n");
  EXPECT_EQ(generate({"--ids", "32,110, 111", "--temperature", "0", "--max-tokens", "4"}).out,
            "116,256,103,114\n");
}

TEST_F(Generate, RepeatsForASeedAndRefusesWhatItCannotDo) {
  bench.train("run", {2, 2, 1}, {"train.steps=1", "model.position=learned"});
  const Words ids{"--ids", "5,6,7", "--seed"};
  const Outcome outcome = generate(ids + Words{"1", "--stats"});
  EXPECT_THAT(outcome.out, testing::MatchesRegex("([0-9]+,){17}[0-9]+\n"))
      << "up to the last of 20 positions";
  EXPECT_EQ(nlohmann::json::parse(outcome.err).at("cache_bytes"), 3 * 20 * 2 * 12 * 4);
  EXPECT_EQ(generate(ids + Words{"1"}).out, outcome.out);
  EXPECT_NE(generate(ids + Words{"2"}).out, outcome.out);

  for (const auto& [flags, words] : std::vector<std::pair<Words, std::string>>{
           {{}, "either --prompt or --ids"},
           {{"--prompt", "hello"}, "give --ids"},
           {{"--prompt", "hello", "data.tokenizer=bytes"}, "the id 104, but the model's vocabulary is 53"},
           {{"--ids", "5,,6"}, "with commas between"},
           {{"--ids", "5,-1"}, "the id -1"},
           {{"--ids", "5,6,7", "--max-tokens", "19"}, "20 positions, each of which is learned"},
           {{"--ids", "5", "--top-p", "0"}, "--top-p must be"},
           {{"--ids", "5", "--temperature", "-1"}, "--temperature must be"},
           {{"--ids", "5", "model.width=3"}, "generate does not take model.width"}}) {
    expect_one_error(generate(flags), 2, words);
  }
  expect_one_error(generate({"--ids", "5"}, 2), 2, "one process");
}

TEST_F(Generate, GoesOnPastPositionsThatAreNotLearnedAndSaysSo) {
  bench.train("run", {}, {"train.steps=1"});
  const Outcome outcome = generate({"--ids", "5", "--max-tokens", "50"});
  EXPECT_EQ(std::ranges::count(outcome.out, ','), 49);
  EXPECT_THAT(outcome.err, HasSubstr("note: the prompt's 1 token and 50 more pass the model's 20 positions"));
}

}  // namespace
}  // namespace kerf::test

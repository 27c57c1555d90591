#include "coordinator/config/reader.h"
#include "coordinator/config/writer.h"
#include "proto/fields.h"
#include "tests/support/files.h"

namespace kerf::test {
namespace {

proto::Config read(const std::string& yaml, const std::vector<std::string>& overrides = {}) {
  const Scratch scratch;
  return read_config(scratch.write("run.yaml", yaml), overrides);
}

TEST(Config, TakesValuesAsPeopleWriteThem) {
  const proto::Config config = read(
      "\xef\xbb\xbfmodel:\r\n  params: 1.3B\r\n  width: '2_048'\r\n  tie_embeddings: True\r\n  activation: "
      "SwiGLU\r\n"
      "  heads: ~\r\n"
      "data: {train: [a.txt, {path: b.bin}], validation: c, mask_documents: yes}\n"
      "train: {steps: 1e4, batch: 010, threads: auto, seed: 9007199254740993}\n"
      "optimizer: {lr: &rate 3e-4, min_lr: *rate, eps: +.5E-8}\n"
      "parallel: {schedule: 1F1B}\n"
      "run:\n");
  EXPECT_EQ(
      proto::one_line(config),
      R"(model { params: 1300000000 width: 2048 tie_embeddings: true activation: ACTIVATION_SWIGLU } )"
      R"(data { train { path: "a.txt" } train { path: "b.bin" } validation { path: "c" } mask_documents: true } )"
      R"(train { steps: 10000 batch: 10 seed: 9007199254740993 } )"
      R"(optimizer { lr: 0.0003 min_lr: 0.0003 eps: 5e-09 } parallel { schedule: PIPELINE_SCHEDULE_1F1B })");
}

TEST(Config, OverridesReplaceAndKeepTextAsText) {
  const proto::Config config =
      read("data: {train: [a, b], validation: v}\nparallel: {tensor: 2}\ntrain: {steps: 5}",
           {"data.train=x: #y=z", "data.validation=[p, q]", "parallel.tensor=auto", "train.steps=~",
            "run.dir=[odd]"});
  EXPECT_EQ(proto::one_line(config),
            R"(data { train { path: "x: #y=z" } validation { path: "p" } validation { path: "q" } } )"
            R"(train { } parallel { } run { dir: "[odd]" })");
}

TEST(Config, FaultsNameTheLineAndTheKey) {
  for (const auto& [yaml, words] : std::vector<std::pair<std::string, std::string>>{
           {"model:\n  layres: 4", "run.yaml:2: unknown key model.layres; did you mean model.layers?"},
           {"train: {lr: 1}", "did you mean optimizer.lr?"},
           {"wandb: {}", "the keys here are model, data"},
           {"model: {hidden_size: 8}", "unknown key model.hidden_size; in kerf that is model.width"},
           {"learning_rate: 1", "in kerf that is optimizer.lr"},
           {"parallel: {TP: 2}", "in kerf that is parallel.tensor"},
           {"model: {colour: red}", "unknown key model.colour; `kerf config model` lists the keys"},
           {"train: {steps: 5, tokens: 1B}", "train.steps and train.tokens say the same thing"},
           {"model: {rope: {long_factors: [1, 0]}}", "long_factors=0 must be above 0"},
           {"train:\n  steps: 1\n  steps: 2", "run.yaml:3: train.steps is given twice"},
           {"train: {steps: 1.5}", "train.steps=1.5 is not a whole number"},
           {"train: {steps: 0}", "train.steps=0 must be at least 1"},
           {"train: {batch: 5B}", "train.batch=5B is out of range"},
           {"optimizer: {lr: .nan}", "is not a number"},
           {"optimizer: {lr: inf}", "is not a number"},
           {"optimizer:\n  lr: 0,001", "optimizer.lr=0,001 is not a number"},
           {"optimizer: {beta2: 1}", "optimizer.beta2=1 must be below 1"},
           {"data: {shuffle: maybe}", "is not true or false"},
           {"data: {train: [{}]}", "an entry of data.train has no path"},
           {"data: {train: {path: a, wieght: 2}}", "did you mean data.train.weight?"},
           {"data: {train: {path: a, weight: -2}}", "data.train.weight=-2 must be at least 0"},
           {"train: {dtype: float16}",
            "train.dtype=float16 is not among those that this version of kerf has: auto, float32"},
           {"train: {steps: [1]}", "train.steps must be a single value"},
           {"train: 5", "train must hold lines"},
           {"train:\n\tsteps: 1\n\tbatch: 2", "not tabs"},
           {"train:\n  steps:\xc2\xa0"
            "1\n  batch: 2",
            "no-break space"},
           {"# old Mac\rtrain:\r  steps: 0", "run.yaml:3: train.steps=0"},
           {"just text", "a config must hold lines"},
           {"train: {steps: 1}\n---\ntrain: {steps: 2}", "second YAML document"},
           {"train: {steps: 1\nmodel: x", "not valid YAML"}}) {
    EXPECT_THAT([&] { read(yaml); }, RefusedWith(words));
  }
  for (const auto& [text, words] : std::vector<std::pair<std::string, std::string>>{
           {"train.steps", "not of the form"},
           {"train=1.5", "not of the form"},
           {"steps=5", "on the command line: unknown key steps; did you mean train.steps?"},
           {"train.step=5", "did you mean train.steps?"},
           {"run.dir=", "run.dir is empty"}}) {
    EXPECT_THAT([&] { read("", {text}); }, RefusedWith(words));
  }
}

TEST(Config, IsWrittenSoThatItReadsBack) {
  proto::Config config =
      read("optimizer: {lr: 0.1234567890123456789}", {"data.train=\"é: #\\", "run.dir=no"});
  proto::fill_defaults(config);
  const std::string yaml = to_yaml(config);
  EXPECT_EQ(read(yaml).SerializeAsString(), config.SerializeAsString());
  EXPECT_THAT(yaml, testing::HasSubstr("  eps: 1.0e-08\n"));
  EXPECT_THAT(yaml, testing::HasSubstr("  threads: auto\n"));
}

TEST(Config, ReadsAListOfWordsInEitherForm) {
  const proto::Config config = read("run: {allow_change: [data, Rate]}");
  EXPECT_THAT(config.run().allow_change(), testing::ElementsAre(proto::CHANGE_DATA, proto::CHANGE_RATE));
  for (const proto::Config& same : {read(to_yaml(config)), read("run:\n  allow_change: data, rate"),
                                    read("run: {allow_change: batch}", {"run.allow_change=data,rate"})}) {
    EXPECT_EQ(proto::one_line(same.run()), proto::one_line(config.run()));
  }
  EXPECT_THAT([] { read("", {"run.allow_change=data,lr"}); },
              RefusedWith("run.allow_change=lr is not among"));
}

TEST(Config, ReadsPatternsAndSectionsWithinSections) {
  const proto::ModelConfig model = read(
                                       "model: {rope: {base: 5e5, scaling: YaRN}, pattern: [{repeat: 3}, "
                                       "{window: 0, rope: {dims: 4}}, {}]}",
                                       {"model.rope.factor=4"})
                                       .model();
  EXPECT_EQ(proto::one_line(model),
            "rope { base: 500000 scaling: ROPE_SCALING_YARN factor: 4 } pattern { repeat: 3 } "
            "pattern { window: 0 rope { dims: 4 } } pattern { }");
  proto::Config config;
  *config.mutable_model() = model;
  EXPECT_EQ(proto::one_line(read(to_yaml(config)).model()), proto::one_line(model));
  EXPECT_EQ(proto::one_line(read("model: {rope: {base: 3}}", {"model.rope=~", "model.pattern=[]"}).model()),
            "pattern { }");
  EXPECT_THAT([] { read("", {"model.rope.bas=3"}); }, RefusedWith("did you mean model.rope.base?"));
  EXPECT_THAT([] { read("model: {pattern: [{window: -1}]}"); },
              RefusedWith("model.pattern.window=-1 must be at least 0"));
  EXPECT_THAT([] { read("model: {pattern: [3]}"); }, RefusedWith("model.pattern must hold lines"));
}

TEST(Config, AnOverrideOfAllBiasesBeatsTheFilesSitesButNotItsOwn) {
  EXPECT_EQ(proto::one_line(
                read("model: {qkv_bias: true, ffn_bias: true}", {"model.norm_bias=true", "model.bias=false"})
                    .model()),
            "bias: false norm_bias: true");
}

}  // namespace
}  // namespace kerf::test

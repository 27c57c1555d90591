#include <cmath>

#include "data/tokenizer/tokenizer.h"
#include "tests/support/runs.h"

// `kerf eval`, and the way of a tokenizer through train, eval and export.
namespace kerf::test {
namespace {

using testing::HasSubstr;

class Eval : public testing::Test {
 protected:
  const Workbench bench;
  const Scratch& scratch = bench.scratch();

  Words arguments(const std::string& model, const std::string& data, const Words& more = {},
                  int seq_len = 20) const {
    return Words{"eval",      scratch / model,         "--data",           scratch / data,
                 "--seq-len", std::to_string(seq_len), "train.device=cpu", "train.threads=1"} +
           more;
  }

  nlohmann::json eval(const std::string& model, const std::string& data, int ranks = 1,
                      const Words& more = {}) const {
    const Outcome outcome = run_kerf(ranks, arguments(model, data, more + Words{"--json"}));
    if (outcome.status != 0) throw Error("kerf exited with {}: {}", outcome.status, outcome.err);
    return nlohmann::json::parse(outcome.out);
  }

  static double loss_of(const nlohmann::json& result) { return result.at("loss").get<double>(); }
  double val_loss(const std::string& run) const {
    return bench.metrics(run).back().at("val_loss").get<double>();
  }
};

TEST_F(Eval, GivesTrainingsValidationLossOnEveryLayoutAndWritesNothing) {
  bench.train("run");
  const auto files = [&] {
    std::map<fs::path, fs::file_time_type> times;
    for (const auto& entry : fs::recursive_directory_iterator(scratch.path()))
      times[entry.path()] = entry.last_write_time();
    return times;
  };
  const auto before = files();
  const nlohmann::json alone = eval("run", "validation");
  EXPECT_NEAR(loss_of(alone), val_loss("run"), 2e-6);
  EXPECT_DOUBLE_EQ(alone.at("perplexity").get<double>(), std::exp(loss_of(alone)));
  EXPECT_EQ(alone.at("tokens"), 160);
  for (const auto& [ranks, keys] : std::vector<std::pair<int, Words>>{
           {3, {}},
           {3, {"parallel.pipeline=3", "parallel.micro_batch=1"}},
           {4, layout_keys({2, 2, 1}) + Words{"train.batch=3"}},
           {4, layout_keys({2, 1, 2}) + Words{"train.batch=7", "parallel.micro_batch=3"}}}) {
    const nlohmann::json result = eval("run", "validation", ranks, keys);
    EXPECT_NEAR(loss_of(result), loss_of(alone), 2e-6) << testing::PrintToString(keys);
    EXPECT_EQ(result.at("tokens"), 160);
  }
  EXPECT_EQ(files(), before);
}

TEST_F(Eval, TakesFewerSamplesThanReplicas) {
  bench.train("run");
  write_tokens(scratch / "short", random_ids(40, 53));
  const nlohmann::json result = eval("run", "short", 4, layout_keys({1, 2, 2}));
  EXPECT_NEAR(loss_of(result), loss_of(eval("run", "short")), 2e-6);
  EXPECT_EQ(result.at("tokens"), 20);
  EXPECT_THAT(run_kerf(3, arguments("run", "short")).out,
              testing::AllOf(HasSubstr("tensor 1 x pipeline 1 x data 3"),
                             HasSubstr(fmt::format("loss {:.6f}", loss_of(eval("run", "short"))))));
}

TEST_F(Eval, RefusesBadInput) {
  bench.train("run");
  write_tokens(scratch / "short", random_ids(20, 53));
  write_tokens(scratch / "wide", std::vector<int64_t>(21, 53));
  scratch.write("text", std::string(100, 'x'));
  for (const auto& [command, words] : std::vector<std::pair<Words, std::string>>{
           {arguments("run", "validation", {}, 21), "--seq-len 21 is more than the 20 positions"},
           {arguments("run", "validation", {}, 0), "at least 1"},
           {arguments("run", "validation", {"optimizer.lr=1"}), "does not take optimizer.lr"},
           {arguments("run", "validation", {"parallel.data=2"}), "does not fit 1 rank"},
           {arguments("run", "short"), "has 20 tokens"},
           {arguments("run", "wide"), "has the id 53"},
           {arguments("run", "text"), "cannot apply to raw text"},
           {arguments("run", "text", {"data.tokenizer=bytes"}), "vocabulary is 53"}}) {
    expect_one_error(run_kerf(1, command), 2, words);
  }
  expect_one_error(run_kerf(2, arguments("absent", "validation")), 2, "is not a folder");
}

class Tokenizers : public Eval {
 protected:
  const std::string fixture = KERF_SOURCE_DIR "/tests/fixtures/tokenizer/";
  const std::string source = read_file(fixture + "tokenizer.json");
  const std::string text = nlohmann::json::parse(read_file(fixture + "expected.json")).at("texts").at(2);
  const Words on_text{"model.vocab=~", "data.train=" + scratch.write("text", text),
                      "data.validation=" + scratch.write("copy", text)};

  // Laid out as in a Hugging Face cache. Only config.json, which does not travel, says how documents end.
  std::string make_tokenizer(const std::string& name, const std::string& json) const {
    scratch.write(name + "/config.json", R"({"eos_token_id": 9})");
    scratch.write(name + "/chat_template.jinja", "template");
    fs::create_symlink(scratch.write(name + "/blobs/1", json), scratch / (name + "/tokenizer.json"));
    return "data.tokenizer=" + scratch / name;
  }

  void expect_export_to_have(const std::string& model, const std::string& json) const {
    ASSERT_EQ(run_kerf(1, {"export", scratch / model, "--out", scratch / "exported"}).status, 0);
    EXPECT_EQ(read_file(scratch / "exported/tokenizer.json"), json);
    EXPECT_EQ(read_file(scratch / "exported/chat_template.jinja"), "template");
  }
};

TEST_F(Tokenizers, TravelFromAFolderThatIsThenRemovedThroughResumeAndLoadingToExport) {
  const Words keys = on_text + Words{make_tokenizer("original", source), "checkpoint.keep=1"};
  bench.train("first", {1, 1, 2}, keys + Words{"run.stop_after=1"});
  fs::remove_all(scratch / "original");
  bench.train("first", {}, keys + Words{"checkpoint.every=1"});  // prunes the checkpoint that it started from
  bench.train("second", {}, on_text + Words{"model.from=" + scratch / "first"});
  fs::remove_all(scratch / "first");
  expect_export_to_have("second", source);
  EXPECT_EQ(open_model(scratch / "exported")->model().vocab(), 400);

  // Two documents, so that the id that ends one falls inside a sample.
  const std::vector<int32_t> encoded = open_tokenizer(fixture, {})->encode(text);
  std::vector<int64_t> ids;
  for (int copy = 0; copy < 2; ++copy) {
    scratch.write(fmt::format("twice/{}", copy), text);
    ids.insert(ids.end(), encoded.begin(), encoded.end());
    ids.push_back(9);
  }
  write_tokens(scratch / "ids", ids);
  EXPECT_EQ(eval("exported", "twice"), eval("second", "ids"));
  EXPECT_NEAR(loss_of(eval("second", "text", 2)), val_loss("second"), 2e-6);
}

TEST_F(Tokenizers, TravelEvenIfKerfCannotApplyThem) {
  const std::string json = replaced(source, R"("normalizer":null)", R"("normalizer":{"type":"Nmt"})");
  const Words key{make_tokenizer("other", json)};
  expect_one_error(run_kerf(1, bench.arguments("run", on_text + key)), 2, "normalizer Nmt");
  EXPECT_THAT(bench.train("run", {}, key + Words{"run.stop_after=1"}), HasSubstr("stored with the model"));
  bench.train("run", {}, key);
  expect_one_error(run_kerf(1, arguments("run", "text")), 2, "normalizer Nmt");

  scratch.write("exported/tokenizer.json", "mine");
  expect_one_error(run_kerf(1, {"export", scratch / "run", "--out", scratch / "exported"}), 2,
                   "already exists");
  EXPECT_EQ(read_file(scratch / "exported/tokenizer.json"), "mine");
  fs::remove(scratch / "exported/tokenizer.json");
  expect_export_to_have("run", json);
}

TEST_F(Tokenizers, MayHaveAddedTokensThatTheModelLacks) {
  const std::string added =
      R"("added_tokens":[{"id":400,"content":"<image>","special":true,"normalized":false,)"
      R"("single_word":false,"lstrip":false,"rstrip":false},)";
  const Words keys = on_text + Words{make_tokenizer("more", replaced(source, R"("added_tokens":[)", added)),
                                     "model.vocab=400"};
  expect_one_error(run_kerf(1, bench.arguments("run", keys + Words{"data.eod=<image>"})), 2, "has 401 ids");
  EXPECT_THAT(bench.train("run", {}, keys), HasSubstr("vocabulary 400"));
}

TEST_F(Tokenizers, ThatDoNotFitOrThatChangeAreCaughtBeforeTraining) {
  const auto refuses = [&](const Words& keys, const std::string& words) {
    expect_one_error(run_kerf(1, bench.arguments("run", on_text + keys)), 2, words);
  };
  const std::string original = make_tokenizer("original", source);
  const std::string bare = "data.tokenizer=" + scratch.write("bare/respelled.json", source + "\n");
  refuses({original, "model.vocab=399"}, "vocabulary is 399, but the tokenizer");
  refuses({bare}, "no token to end documents with");
  EXPECT_FALSE(fs::exists(scratch / "run"));

  bench.train("run", {}, on_text + Words{original, "run.stop_after=1"});
  const std::string changed = replaced(source, R"("add_prefix_space":false)", R"("add_prefix_space":true)");
  for (const std::string& other :
       Words{make_tokenizer("changed", changed), "data.tokenizer=bytes", "data.tokenizer=" + fixture}) {
    refuses({other, "model.vocab=400"}, "differs from the tokenizer of the checkpoint");
  }
  EXPECT_THAT(bench.train("run", {}, on_text + Words{bare}), HasSubstr("finished"));
  const Words asked{"data.tokenizer=bytes", "model.vocab=400", "train.steps=4", "run.allow_change=data"};
  EXPECT_THAT(bench.train("run", {}, on_text + asked), HasSubstr("reading starts at the first sample"));
}

}  // namespace
}  // namespace kerf::test

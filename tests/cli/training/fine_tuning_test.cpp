#include <cmath>

#include "tests/support/chats.h"
#include "tests/support/runs.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

// Of unequal lengths, and with from one target to many.
std::string labelled_examples(int count) {
  const std::vector<int64_t> stream = random_ids(20 * int64_t{count}, 53);
  std::string lines;
  for (int64_t example = 0; example < count; ++example) {
    nlohmann::json record;
    const int64_t length = 2 + example * 7 % 13;
    for (int64_t i = 0; i < length; ++i) {
      record["input_ids"].push_back(stream[20 * example + i]);
      record["labels"].push_back(
          i + 1 == length || (example % 3 > 0 && i > example % 4) ? stream[20 * example + i] : -100);
    }
    lines += record.dump() + "\n";
  }
  return lines;
}

TEST(FineTuning, TakesTheMeanOverAllTargetsOnAnyLayoutAndResumesWithItsBits) {
  const Workbench bench;
  const Words keys{"data.train=" + bench.scratch().write("examples.jsonl", labelled_examples(40)),
                   "data.validation=~", "data.validation_split=0.3", "model.dropout=0.1",
                   "log.diagnostics_every=2"};
  EXPECT_THAT(bench.train("alone", {}, keys),
              testing::ContainsRegex("40 examples in 1[67] samples.*an example, with its targets in"));
  bench.train("3d", {2, 2, 2}, keys + Words{"parallel.sequence=true"});
  bench.train("context", {1, 1, 3, 2}, keys + Words{"parallel.shard_weights=true"});
  for (const char* name : {"3d", "context"}) EXPECT_TRUE(bench.agree(name, "alone")) << name;
  bench.train("stopped", {}, keys + Words{"run.stop_after=1"});
  expect_one_error(run_kerf(1, bench.arguments("stopped", keys + Words{"data.pack=false"})), 2,
                   "allow_change=data");
  bench.train("stopped", {}, keys);
  bench.expect_same_bits("stopped", "alone");
}

// One step takes all of them either way.
TEST(FineTuning, GivesPackedExamplesTheGradientThatTheyHaveApart) {
  const Workbench bench;
  const Words keys{"data.train=" + bench.scratch().write("examples.jsonl", labelled_examples(9)),
                   "data.seq_len=100", "train.steps=1", "model.position=learned"};
  bench.train("packed", {}, keys + Words{"train.batch=1", "parallel.micro_batch=1"});
  bench.train("apart", {}, keys + Words{"train.batch=9", "data.pack=false"});
  EXPECT_TRUE(
      are_close(bench.state("packed", State::first_moment), bench.state("apart", State::first_moment), 1e-5));
  EXPECT_NEAR(bench.metrics("packed")[0].at("loss"), bench.metrics("apart")[0].at("loss"), 1e-6);

  const Outcome shown = run_kerf(1, {"samples", bench.scratch() / "packed", "--step", "1", "--json"});
  const nlohmann::json labels = nlohmann::json::parse(shown.out).at("labels");
  const auto report =
      nlohmann::json::parse(run_kerf(2, {"eval", bench.scratch() / "packed", "--data",
                                         bench.scratch() / "examples.jsonl", "--seq-len", "20", "--json"})
                                .out);
  EXPECT_EQ(report.at("tokens"), 101 - std::count(labels.begin(), labels.end(), -100));
}

TEST(FineTuning, RunsTheHeadOnLittleButTheTargets) {
  const Workbench bench;
  nlohmann::json example{{"input_ids", std::vector(2000, 5)}, {"labels", std::vector(2000, -100)}};
  const auto heads_run = [&](const std::string& name) {
    bench.train(name, {},
                {"data.train=" + bench.scratch().write(name + ".jsonl", example.dump()), "data.validation=~",
                 "data.seq_len=2000", "model.vocab=8192", "train.batch=1", "parallel.micro_batch=1",
                 "train.steps=1", "log.trace_steps=1"});
    const auto events =
        nlohmann::json::parse(read_file(bench.scratch() / name + "/traces/step-00000001.json"))
            .at("traceEvents");
    return std::ranges::count_if(
        events, [](const nlohmann::json& event) { return event.at("name") == "cross_entropy"; });
  };
  for (int place = 9; place < 2000; place += 10) example["labels"][place] = 5;
  EXPECT_EQ(heads_run("few"), 2) << "200 targets, rounded up to 252, in chunks of 250";
  example["labels"] = example["input_ids"];
  EXPECT_EQ(heads_run("all"), 8);
}

TEST(FineTuning, BlendsExamplesWithText) {
  const Workbench bench;
  const std::string examples = bench.scratch().write("examples.jsonl", labelled_examples(9));
  const Words keys{fmt::format("data.train=[{{path: {}, weight: 1}}, {{path: {}, weight: 1}}]", examples,
                               bench.scratch() / "train.bin")};
  bench.train("alone", {}, keys);
  bench.train("cut", {1, 1, 7}, keys);
  EXPECT_TRUE(bench.agree("cut", "alone"));
}

class Chats : public testing::Test {
 protected:
  Scratch scratch;
  std::string chats;

  // A base model, with no template.
  Chats() {
    std::string lines;
    for (int i = 0; i < 8; ++i)
      lines += chat_line({"fox?", "red"}) + chat_line({"sky?", "blue", "and the fox?", "still red"});
    chats = scratch.write("chats.jsonl", lines);
    const std::string config = scratch.write(
        "base.yaml", "{model: {layers: 2, width: 64}, train: {steps: 1, batch: 1, device: cpu, threads: 1}}");
    const Outcome made = run_kerf(
        1, Words{"train", config, "data.seq_len=64",
                 "data.train=" + scratch.write("book.txt", "A book of " + lines), "parallel.micro_batch=1",
                 "data.tokenizer=" + write_chat_tokenizer(scratch, "tokenizer", ""),
                 "run.dir=" + scratch / "base"} +
               layout_keys({}));
    if (made.status != 0) throw Error("{}", made.err);
  }

  Outcome fine_tune(const Words& keys, const Words& environment = {}) const {
    const std::string config = KERF_SOURCE_DIR "/deploy/examples/fine-tuning.yaml";
    return run_kerf(1,
                    Words{"train", config, "model.from=" + scratch / "base", "data.train=" + chats,
                          "data.validation_split=0", "run.dir=" + scratch / "tuned", "train.device=cpu",
                          "train.threads=1", "parallel.micro_batch=1"} +
                        layout_keys({}) + keys,
                    environment);
  }
};

TEST_F(Chats, TeachABaseModelToAnswerAndStopAndItsTemplateTravels) {
  const Words keys{"data.chat_template=" + scratch.write("chat.jinja", kChatTemplate), "optimizer.lr=0.005",
                   "train.steps=150", "train.batch=4"};
  const Outcome begun = fine_tune(keys + Words{"run.stop_after=2"});
  EXPECT_THAT(begun.out, HasSubstr("<|start|>assistant↵⟦")) << begun.err;
  fs::remove(scratch / "chat.jinja");
  ASSERT_EQ(fine_tune(keys).status, 0);
  EXPECT_THAT(run_kerf(1, {"samples", scratch / "tuned", "--step", "3"}).out,
              HasSubstr("assistant\n⟦blue<|end|>⟧\n"));

  ASSERT_EQ(run_kerf(1, {"export", scratch / "tuned", "--out", scratch / "out"}).status, 0);
  EXPECT_EQ(read_file(scratch / "out/chat_template.jinja"), kChatTemplate);
  EXPECT_THAT(nlohmann::json::parse(read_file(scratch / "out/generation_config.json")).at("eos_token_id"),
              testing::Contains(402));
  EXPECT_EQ(
      run_kerf(1, {"generate", scratch / "out", "--chat", "--prompt", "fox?", "--temperature", "0"}).out,
      "red\n");
  const Outcome talk =
      Process({"sh", "-c", R"(printf 'sky?\r\n\nand the fox?' | "$0" generate "$1" --chat --temperature 0)",
               KERF_BINARY, scratch / "tuned"})
          .wait();
  EXPECT_EQ(talk.out, "blue\nstill red\n") << talk.err;
}

TEST_F(Chats, AreLearnedByTheExampleWithLora) {
  const std::string config = KERF_SOURCE_DIR "/deploy/examples/lora.yaml";
  const Outcome tuned = run_kerf(
      1, Words{"train", config, "model.from=" + scratch / "base", "data.train=" + chats,
               "data.validation_split=0", "data.chat_template=" + scratch.write("chat.jinja", kChatTemplate),
               "run.dir=" + scratch / "tuned", "optimizer.lr=0.01", "train.steps=150", "train.device=cpu",
               "train.threads=1", "parallel.micro_batch=1"} +
             layout_keys({}));
  EXPECT_THAT(tuned.out, HasSubstr("LoRA leaves the embedding and the head frozen")) << tuned.err;
  EXPECT_EQ(
      run_kerf(1, {"generate", scratch / "tuned", "--chat", "--prompt", "fox?", "--temperature", "0"}).out,
      "red\n");
  ASSERT_EQ(run_kerf(1, {"export", scratch / "tuned", "--out", scratch / "out", "--adapter"}).status, 0);
  EXPECT_EQ(read_file(scratch / "out/chat_template.jinja"), kChatTemplate);
}

TEST_F(Chats, SayWhatIsMissing) {
  expect_one_error(fine_tune({}), 2, "has no chat template; set data.chat_template");
  const Words named{"data.chat_template=" + scratch.write("chat.jinja", kChatTemplate)};
  expect_one_error(fine_tune(named, {"KERF_PYTHON=false"}), 2, "need Python with Jinja2");
  expect_one_error(
      fine_tune({"data.chat_template=" +
                 scratch.write("other.jinja", replaced(kChatTemplate, "<|end|>", "<|im_end|>"))}),
      2, "no special token");
  expect_one_error(run_kerf(1, {"generate", scratch / "base", "--chat", "--prompt", "a"}), 2,
                   "has no chat template");
  expect_one_error(run_kerf(1, {"prepare", chats, "--out", scratch / "ids"}), 2, "holds examples");
}

}  // namespace
}  // namespace kerf::test

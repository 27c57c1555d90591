// What documents and prompts start with, and where generating stops.
#include "tests/support/working_folder.h"

namespace kerf::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Bos : public testing::Test {
 protected:
  Bos() {
    cwd.write_tokenizer("own", true);
    cwd.write("book.jsonl", R"({"text": "ab"})"
                            "\n"
                            R"({"text": "c"})");
  }

  std::vector<int> first_sample(const Words& keys) const {
    fs::remove_all(cwd / "runs");
    cwd.train(Words{"data.seq_len=4", "train.steps=1"} + keys);
    return cwd.ids_of_step(1);
  }
  int prompt_tokens(const Words& words) const {
    const Outcome outcome = cwd.kerf(Words{"generate", "--max-tokens", "1", "--stats"} + words);
    return nlohmann::json::parse(outcome.err.substr(outcome.err.find('{'))).at("prompt_tokens");
  }

  const WorkingFolder cwd;
};

TEST_F(Bos, StartsEachDocumentAsTheTokenizerOrTheKeySays) {
  EXPECT_THAT(first_sample({"data.tokenizer=own"}), ElementsAre(256, 'a', 'b', 257, 256));
  EXPECT_THAT(first_sample({"data.tokenizer=own", "data.bos=none"}), ElementsAre('a', 'b', 257, 'c', 257));
  EXPECT_THAT(first_sample({"data.tokenizer=own", "data.bos=</s>"}), ElementsAre(257, 'a', 'b', 257, 257));
  cwd.write_tokenizer("plain", false);  // it has the token, and does not add it
  EXPECT_THAT(first_sample({"data.tokenizer=plain"}), ElementsAre('a', 'b', 257, 'c', 257));
  cwd.expect_refusal({"data.tokenizer=own", "data.bos=<bos>"}, "data.bos names '<bos>'");
}

TEST_F(Bos, OfPreparedDataIsTheRuns) {
  cwd.run({"prepare", "book.jsonl", "--tokenizer", "own", "--out", "with"});
  cwd.run({"prepare", "book.jsonl", "--tokenizer", "own", "--out", "without", "--bos", "none"});
  EXPECT_THAT(first_sample({"data.train=with"}), ElementsAre(256, 'a', 'b', 257, 256));
  EXPECT_EQ(prompt_tokens({"runs/run", "--prompt", "ab"}), 3);
  EXPECT_THAT(first_sample({"data.train=without"}), ElementsAre('a', 'b', 257, 'c', 257));
  EXPECT_EQ(prompt_tokens({"runs/run", "--prompt", "ab"}), 2);
  cwd.expect_refusal({"data.train=with", "data.bos=none", "run.dir=new"}, "prepared with --bos 256");
  cwd.expect_refusal({"data.train=[with, without]", "run.dir=new"}, "prepare one of them again");
}

TEST_F(Bos, StaysAsARunBeganForResumesEvalAndPrompts) {
  const Words keys{"data.tokenizer=own", "data.seq_len=1"};
  cwd.train(keys + Words{"data.bos=none", "run.stop_after=1"});
  cwd.expect_refusal(keys + Words{"data.bos=<s>"}, "run.allow_change=data");
  EXPECT_THAT(cwd.train(keys), HasSubstr("resuming after step 1"));
  const auto targets = [&](const Words& more) {
    const Words command{"eval", "runs/run", "--data", "book.jsonl", "--seq-len", "1", "--json"};
    return nlohmann::json::parse(cwd.run(command + more)).at("tokens");
  };
  EXPECT_EQ(targets({}), 4);
  EXPECT_EQ(targets({"data.bos=<s>"}), 6);
  EXPECT_EQ(prompt_tokens({"runs/run", "--prompt", "a"}), 1);
  EXPECT_EQ(prompt_tokens({"runs/run", "--prompt", "a", "data.bos=<s>"}), 2);
}

TEST(StopIds, OfAGenerationConfigEndTheText) {
  const WorkingFolder cwd;
  cwd.train({"train.steps=200", "data.seq_len=32"});
  cwd.run({"export", "runs/run", "--out", "model"});
  const Words command{"generate",      "model", "--prompt",     "The red fox",
                      "--temperature", "0",     "--max-tokens", "12"};
  const std::string text = cwd.run(command);
  ASSERT_THAT(text, HasSubstr("d"));
  cwd.write("model/generation_config.json", R"({"eos_token_id": [256, 100]})");
  EXPECT_EQ(cwd.run(command), text.substr(0, text.find('d')) + "\n");
}

// make_bos_run.sh made it, with a kerf that added no BOS.
class RunWithoutBos : public testing::Test {
 protected:
  RunWithoutBos() {
    fs::copy(KERF_SOURCE_DIR "/tests/fixtures/stored_runs/without-bos", cwd.path(),
             fs::copy_options::recursive);
  }

  const WorkingFolder cwd;
};

TEST_F(RunWithoutBos, GoesOnWithTheLossesThatItWouldHaveHad) {
  const auto expect_same_samples = [&] {
    EXPECT_EQ(cwd.run({"samples", "run", "--step", "2", "--json"}), read_file(cwd / "samples.jsonl"));
  };
  expect_same_samples();
  cwd.run({"train", "config.yaml", "run.stop_after=3"});
  cwd.run({"train", "config.yaml"});
  const std::vector<nlohmann::json> got = cwd.json_lines("run/metrics.jsonl");
  const std::vector<nlohmann::json> wanted = cwd.json_lines("finished.jsonl");
  ASSERT_EQ(got.size(), wanted.size());
  for (size_t i = 0; i < got.size(); ++i) EXPECT_NEAR(got[i].at("loss"), wanted[i].at("loss"), 1e-5) << i;
  EXPECT_NEAR(got.back().at("val_loss"), wanted.back().at("val_loss"), 1e-5);
  fs::remove_all(cwd / "run/prepared");
  expect_same_samples();

  cwd.run({"export", "run", "--out", "model"});
  EXPECT_THAT(cwd.json("model/tokenizer.json").at("post_processor").at("single"), testing::SizeIs(1));
}

TEST_F(RunWithoutBos, HasPreparedDataThatANewRunReadsWithBos) {
  cwd.run({"prepare", "set/train.jsonl", "--tokenizer", "run", "--bos", "<s>", "--out", "anew"});
  std::vector<std::vector<double>> losses;
  for (const std::string data : {"tokens", "anew"}) {
    const Words keys{"data.train=" + data, "run.dir=from-" + data, "data.mask_documents=true",
                     "data.shuffle=false"};
    cwd.run(Words{"train", "config.yaml"} + keys +
            Words{"data.tokenizer=run/checkpoints/step-00000002", "data.bos=<s>"});
    losses.emplace_back();
    for (const nlohmann::json& row : cwd.json_lines("from-" + data + "/metrics.jsonl"))
      losses.back().push_back(row.at("loss"));
  }
  EXPECT_EQ(losses[0], losses[1]);

  cwd.run({"train", "config.yaml", "data.train=tokens", "run.dir=new", "data.shuffle=false"});
  EXPECT_EQ(cwd.ids_of_step(1, "new").front(), 0);
}

}  // namespace
}  // namespace kerf::test

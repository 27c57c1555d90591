// Validation data stays apart, takes a known time, and changes to training data are seen.
#include <cmath>
#include <csignal>

#include "tests/support/working_folder.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

class HeldOut : public testing::Test {
 protected:
  const WorkingFolder cwd;
};

TEST_F(HeldOut, IsLeftOutOfAFolderByAnyPath) {
  cwd.write("texts/a.txt", std::string(40, 'a'));
  cwd.write("texts/b.txt", std::string(40, 'b'));
  fs::create_symlink("texts/b.txt", cwd / "link.txt");
  fs::create_hard_link(cwd / "texts/b.txt", cwd / "hard.txt");
  cwd.run({"prepare", "texts/b.txt", "--out", "prepared"});
  for (const std::string path : {"texts/../texts/b.txt", "link.txt", "hard.txt", "prepared"}) {
    fs::remove_all(cwd / "runs");
    EXPECT_THAT(cwd.train({"data.train=texts", "data.validation=" + path}),
                testing::AllOf(HasSubstr("data    41 tokens, and 41 for validation"),
                               HasSubstr("as they are validation data: b.txt")));
    EXPECT_THAT(cwd.ids_of_step(2), testing::Each('a'));
  }
}

TEST_F(HeldOut, ThatCannotBeLeftOutIsRefused) {
  cwd.write("texts/a.txt", std::string(40, 'a'));
  cwd.write("texts/b.txt", std::string(40, 'b'));
  cwd.run({"prepare", "texts", "--out", "all"});
  cwd.expect_refusal({"data.validation=./book.jsonl"}, "would be trained on");
  cwd.expect_refusal({"data.train=texts/a.txt", "data.validation=texts"}, "would be trained on");
  cwd.expect_refusal({"data.train=texts", "data.validation=texts/"}, "is validation data too");
  fs::last_write_time(cwd / "texts/b.txt", fs::file_time_type::clock::now());
  cwd.expect_refusal({"data.train=all", "data.validation=texts/b.txt"}, "was prepared from the same data");
  cwd.expect_refusal({"data.train=[texts, texts/b.txt]", "data.validation_split=0.3"}, "the same data twice");
}

TEST_F(HeldOut, IsByDefaultAFixedSubsetFromAllOverThatTakesUnderATenth) {
  // With no training, its first half has another loss than its second.
  cwd.write("held.txt", std::string(8000, 'e') + std::string(8000, '#'));
  const Words keys{"data.validation=held.txt", "optimizer.lr=0", "train.eval_every=40", "train.batch=4"};
  const auto losses = [&](const std::string& run, const Words& more) {
    const std::string log = cwd.train(keys + Words{"run.dir=" + run} + more);
    std::vector<double> found;
    for (const nlohmann::json& row : cwd.json_lines(run + "/metrics.jsonl")) {
      if (row.contains("val_loss")) found.push_back(row["val_loss"]);
    }
    return std::pair{log, found};
  };
  EXPECT_THAT(
      losses("drawn", {"train.steps=80"}).first,
      testing::ContainsRegex("a fixed subset of 40 of 1000 samples.* 8% of the run.*and 2 evaluations in"));
  const std::vector<double> drawn = losses("drawn", {"train.steps=90"}).second;
  EXPECT_THAT(drawn, testing::AllOf(testing::SizeIs(3), testing::Each(drawn.at(0))));
  const double all = losses("all", {"train.steps=1", "train.eval_samples=0"}).second.at(0);
  const double first = losses("first", {"train.steps=1", "train.eval_samples=40"}).second.at(0);
  EXPECT_LT(std::abs(drawn.at(0) - all), std::abs(first - all) / 2);

  const nlohmann::json plan = cwd.json("all/plan.json");
  const double step = plan.at("step_seconds");
  EXPECT_NEAR(plan.at("train_seconds").get<double>() / step, 1 + 1000 / 4.0 / 3, 1e-6);
}

TEST_F(HeldOut, DoesNotHoldUpAStop) {
  fs::resize_file(cwd.write("held.bin", ""), int64_t{1} << 34);  // days of work
  Process job(cwd.command(
      WorkingFolder::training({"data.validation=[{path: held.bin, format: uint16}]", "data.tokenizer=bytes",
                               "train.eval_every=2", "train.eval_samples=0"})));
  await_output(job, "step  1/");
  ::kill(job.id(), SIGUSR1);
  const Outcome outcome = job.wait();
  EXPECT_EQ(outcome.status, 75) << outcome.err;
  EXPECT_THAT(cwd.saved_steps(), testing::ElementsAre(testing::Le(2)));
}

TEST_F(HeldOut, IsMaskedByEvalIfTrainingWas) {
  cwd.write("held.jsonl", read_file(cwd / "book.jsonl"));
  cwd.train({"data.validation=held.jsonl", "data.mask_documents=true", "train.eval_samples=0"});
  const auto loss = [&](const Words& keys) {
    const Words command{"eval", "runs/run", "--data", "held.jsonl", "--seq-len", "16", "--json"};
    return nlohmann::json::parse(cwd.run(command + keys)).at("loss").get<double>();
  };
  const double trained = cwd.json_lines("runs/run/metrics.jsonl").back().at("val_loss");
  EXPECT_NEAR(loss({}), trained, 2e-6);
  EXPECT_GT(std::abs(loss({"data.mask_documents=false"}) - trained), 1e-4);
}

TEST(Edits, OfOneTokenAreNoticedInAnySourceWhileCopiesAreNot) {
  const WorkingFolder cwd;
  cwd.write("big.txt", std::string(4'000'000, 'x'));
  cwd.run({"prepare", "big.txt", "--out", "big"});
  write_tokens(cwd / "foreign", std::vector<int64_t>(4'000'000, 7));
  for (const auto& [source, file] :
       {std::pair{"big.txt", "big.txt"},
        {"big.bin", "big.bin"},
        {"foreign", "foreign.bin"},
        {"[{path: big.txt, weight: 1}, {path: book.jsonl, weight: 1}]", "big.txt"}}) {
    fs::remove_all(cwd / "runs");
    const Words keys{fmt::format("data.train={}", source), "data.tokenizer=bytes"};
    cwd.train(keys + Words{"run.stop_after=1"});
    std::string bytes = read_file(cwd / file);
    cwd.write(file, bytes);
    cwd.train(keys + Words{"run.stop_after=2"});
    ++bytes[2000];
    cwd.write(file, bytes);
    cwd.expect_refusal(keys, "has other tokens");
  }
}

}  // namespace
}  // namespace kerf::test

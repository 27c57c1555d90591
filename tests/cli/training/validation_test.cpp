// Validation data stays apart, takes a known time, and changes to training data are seen.
#include <cmath>
#include <csignal>

#include "tests/support/desk.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

class HeldOut : public testing::Test {
 protected:
  const Desk desk;
};

TEST_F(HeldOut, IsLeftOutOfAFolderByAnyPath) {
  desk.write("texts/a.txt", std::string(40, 'a'));
  desk.write("texts/b.txt", std::string(40, 'b'));
  fs::create_symlink("texts/b.txt", desk / "link.txt");
  fs::create_hard_link(desk / "texts/b.txt", desk / "hard.txt");
  desk.run({"prepare", "texts/b.txt", "--out", "prepared"});
  for (const std::string path : {"texts/../texts/b.txt", "link.txt", "hard.txt", "prepared"}) {
    fs::remove_all(desk / "runs");
    EXPECT_THAT(desk.train({"data.train=texts", "data.validation=" + path}),
                testing::AllOf(HasSubstr("data    41 tokens, and 41 for validation"),
                               HasSubstr("as they are validation data: b.txt")));
    EXPECT_THAT(desk.ids_of_step(2), testing::Each('a'));
  }
}

TEST_F(HeldOut, ThatCannotBeLeftOutIsRefused) {
  desk.write("texts/a.txt", std::string(40, 'a'));
  desk.write("texts/b.txt", std::string(40, 'b'));
  desk.run({"prepare", "texts", "--out", "all"});
  desk.expect_refusal({"data.validation=./book.jsonl"}, "would be trained on");
  desk.expect_refusal({"data.train=texts/a.txt", "data.validation=texts"}, "would be trained on");
  desk.expect_refusal({"data.train=texts", "data.validation=texts/"}, "is validation data too");
  fs::last_write_time(desk / "texts/b.txt", fs::file_time_type::clock::now());
  desk.expect_refusal({"data.train=all", "data.validation=texts/b.txt"}, "was prepared from the same data");
  desk.expect_refusal({"data.train=[texts, texts/b.txt]", "data.validation_split=0.3"},
                      "the same data twice");
}

TEST_F(HeldOut, IsByDefaultAFixedSubsetFromAllOverThatTakesUnderATenth) {
  // With no training, its first half has another loss than its second.
  desk.write("held.txt", std::string(8000, 'e') + std::string(8000, '#'));
  const Words keys{"data.validation=held.txt", "optimizer.lr=0", "train.eval_every=40", "train.batch=4"};
  const auto losses = [&](const std::string& run, const Words& more) {
    const std::string log = desk.train(keys + Words{"run.dir=" + run} + more);
    std::vector<double> found;
    for (const nlohmann::json& row : desk.json_lines(run + "/metrics.jsonl")) {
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

  const nlohmann::json plan = desk.json("all/plan.json");
  const double step = plan.at("step_seconds");
  EXPECT_NEAR(plan.at("train_seconds").get<double>() / step, 1 + 1000 / 4.0 / 3, 1e-6);
}

TEST_F(HeldOut, DoesNotHoldUpAStop) {
  fs::resize_file(desk.write("held.bin", ""), int64_t{1} << 34);  // days of work
  Process job(
      desk.command(Desk::training({"data.validation=[{path: held.bin, format: uint16}]",
                                   "data.tokenizer=bytes", "train.eval_every=2", "train.eval_samples=0"})));
  await_output(job, "step  1/");
  ::kill(job.id(), SIGUSR1);
  const Outcome outcome = job.wait();
  EXPECT_EQ(outcome.status, 75) << outcome.err;
  EXPECT_THAT(desk.saved_steps(), testing::ElementsAre(testing::Le(2)));
}

TEST_F(HeldOut, IsMaskedByEvalIfTrainingWas) {
  desk.write("held.jsonl", read_file(desk / "book.jsonl"));
  desk.train({"data.validation=held.jsonl", "data.mask_documents=true", "train.eval_samples=0"});
  const auto loss = [&](const Words& keys) {
    const Words command{"eval", "runs/run", "--data", "held.jsonl", "--seq-len", "16", "--json"};
    return nlohmann::json::parse(desk.run(command + keys)).at("loss").get<double>();
  };
  const double trained = desk.json_lines("runs/run/metrics.jsonl").back().at("val_loss");
  EXPECT_NEAR(loss({}), trained, 2e-6);
  EXPECT_GT(std::abs(loss({"data.mask_documents=false"}) - trained), 1e-4);
}

TEST(Edits, OfOneTokenAreNoticedInAnySourceWhileCopiesAreNot) {
  const Desk desk;
  desk.write("big.txt", std::string(4'000'000, 'x'));
  desk.run({"prepare", "big.txt", "--out", "big"});
  write_tokens(desk / "foreign", std::vector<int64_t>(4'000'000, 7));
  for (const auto& [source, file] :
       {std::pair{"big.txt", "big.txt"},
        {"big.bin", "big.bin"},
        {"foreign", "foreign.bin"},
        {"[{path: big.txt, weight: 1}, {path: book.jsonl, weight: 1}]", "big.txt"}}) {
    fs::remove_all(desk / "runs");
    const Words keys{fmt::format("data.train={}", source), "data.tokenizer=bytes"};
    desk.train(keys + Words{"run.stop_after=1"});
    std::string bytes = read_file(desk / file);
    desk.write(file, bytes);
    desk.train(keys + Words{"run.stop_after=2"});
    ++bytes[2000];
    desk.write(file, bytes);
    desk.expect_refusal(keys, "has other tokens");
  }
}

}  // namespace
}  // namespace kerf::test

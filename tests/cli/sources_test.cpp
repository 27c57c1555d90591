#include <set>
#include <sstream>

#include "checkpoint/manifest.h"
#include "checkpoint/run_folder.h"
#include "tests/support/runs.h"

namespace kerf::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

class TrainingData : public testing::Test {
 protected:
  // A source of that many samples.
  std::string source(const std::string& name, int samples) const {
    return write_tokens(scratch / name, random_ids(20 * samples + 1, 53));
  }

  static std::string blend(const std::vector<std::pair<std::string, double>>& sources) {
    std::string list;
    for (const auto& [path, weight] : sources)
      list += fmt::format("{{path: '{}', weight: {}}},", path, weight);
    return "data.train=[" + list + "]";
  }

  std::vector<nlohmann::json> samples_in(const std::string& run, Range steps) const {
    std::vector<nlohmann::json> rows;
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      const Outcome outcome =
          run_kerf(1, {"samples", scratch / run, "--json", "--step", std::to_string(step)});
      EXPECT_EQ(outcome.status, 0) << outcome.err;
      std::istringstream lines(outcome.out);
      for (std::string line; std::getline(lines, line);) rows.push_back(nlohmann::json::parse(line));
    }
    return rows;
  }

  static std::string lines_of_text(int count, const std::string& word = "word") {
    std::string lines;
    for (int i = 0; i < count; ++i) lines += fmt::format("{{\"text\": \"the {} is {}\"}}\n", word, i * i);
    return lines;
  }

  std::string prepared(const std::string& name, const Words& flags) const {
    const Outcome outcome = run_kerf(
        1,
        Words{"prepare", scratch.write(name + ".jsonl", lines_of_text(60)), "--out", scratch / name} + flags);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return scratch / name;
  }

  void refuses(const std::string& run, const Words& keys, const std::string& words) const {
    expect_one_error(run_kerf(1, bench.arguments(run, keys)), 2, words);
  }

  const Workbench bench;
  const Scratch& scratch = bench.scratch();
  const Words any_vocab{"model.vocab=~", "data.validation=~"};
  const std::string tokenizer = KERF_SOURCE_DIR "/tests/fixtures/tokenizer";
};

TEST_F(TrainingData, InABlendIsTabledAndTheSameOnAnyLayoutAndAfterAResume) {
  const Words keys{blend({{source("large", 100), 2}, {source("small", 3), 1}, {source("unused", 0), 0}}),
                   "data.validation=~", "data.validation_split=0.1"};
  const std::string log = bench.train("whole", {}, keys);
  EXPECT_THAT(log, ContainsRegex("66.7% +1.80k +280 +0.16 +.*large.bin"));
  EXPECT_THAT(log, ContainsRegex("33.3% +55 +140 +3.50 +.*small.bin"));
  EXPECT_THAT(log, HasSubstr("validation leaves out 1 source"));
  EXPECT_TRUE(bench.metrics("whole").back().contains("val_loss"));
  bench.train("cut", {1, 2, 2}, keys);
  EXPECT_TRUE(bench.agree("cut", "whole"));
  bench.train("resumed", {}, keys + Words{"run.stop_after=1"});
  bench.train("resumed", {}, keys);
  bench.expect_same_bits("resumed", "whole");

  refuses("none", {blend({{source("large", 100), 2}, {source("empty", 0), 1e-9}})},
          "empty.bin of data.train has 1 token, but");
  refuses("none", {"data.validation=~", "data.validation_split=0.01"},
          "validation_split=0.01 holds out has 3 tokens");
}

TEST_F(TrainingData, GoesOnInEachSourceWhenTheBlendChanges) {
  const std::string a = source("a", 40);
  const std::string b = source("b", 41);
  const auto until = [&](int step, const std::string& data) {
    return Words{data, "train.steps=9", fmt::format("run.stop_after={}", step)};
  };
  const Words allowed{"run.allow_change=data"};
  bench.train("run", {}, until(1, "data.train=" + a));
  EXPECT_THAT(bench.train("run", {}, until(3, blend({{b, 1}, {a, 1}})) + allowed),
              HasSubstr("where it was in 1, and starts afresh in 1"));
  refuses("run", until(5, blend({{b, 1}, {a, 6}})), "other tokens or weights");
  bench.train("run", {}, until(4, blend({{a, 6}, {b, 1}})) + allowed);
  bench.train("run", {}, until(5, blend({{a, 0.6}, {b, 0.1}})));
  bench.train("run", {}, until(7, "data.train=" + a) + allowed);

  // The order is that of the source alone.
  std::vector<int64_t> offsets_in_a;
  std::set<int64_t> offsets_in_b;
  for (const nlohmann::json& row : samples_in("run", {1, 8})) {
    if (row.value("source", a) == a) offsets_in_a.push_back(row.at("offset"));
    if (row.value("source", a) == b) offsets_in_b.insert(row.at("offset").get<int64_t>());
  }
  EXPECT_EQ(offsets_in_b.size(), 7 + 2);
  ASSERT_EQ(offsets_in_a.size(), 40);
  bench.train("alone", {}, until(1, "data.train=" + a));
  const std::vector<nlohmann::json> alone = samples_in("alone", {1, 7});
  for (size_t i = 0; i < offsets_in_a.size(); ++i) EXPECT_EQ(offsets_in_a[i], alone[i].at("offset")) << i;
}

TEST_F(TrainingData, PastFourBillionTokensIsReadFromItsFarEnd) {
  constexpr int64_t kSequence = 1'100'000'000;
  const std::vector<int64_t> ids = random_ids(21 * 20 + 1, 53);
  const std::string index =
      megatron_index({kSequence, kSequence, kSequence, kSequence, 200, std::ssize(ids) - 200});
  fs::resize_file(scratch.write("huge.bin", ""), 8 * kSequence);
  File(scratch / "huge.bin", File::Mode::append).write(packed(ids, 2));
  scratch.write("huge.idx", index);
  scratch.write("end.idx", megatron_index({200, std::ssize(ids) - 200}));
  scratch.write("end.bin", packed(ids, 2));

  // With no rate, the first step changes no weight. Its checkpoint is then moved on to the far end.
  const Words keys{"data.shuffle=false", "data.mask_documents=true", "optimizer.lr=0", "train.steps=4"};
  bench.train("huge", {}, keys + Words{"data.train=" + scratch / "huge.bin", "run.stop_after=1"});
  const fs::path checkpoint = RunFolder(scratch / "huge").checkpoint(1);
  proto::Manifest manifest = read_manifest(checkpoint);
  manifest.mutable_progress()->set_samples(4 * kSequence / 20);
  manifest.clear_files();
  fs::remove(manifest_path(checkpoint));
  commit_manifest(checkpoint, manifest);
  bench.train("huge", {}, keys + Words{"data.train=" + scratch / "huge.bin"});
  bench.train("end", {}, keys + Words{"data.train=" + scratch / "end.bin"});
  for (int step = 0; step < 3; ++step)
    EXPECT_EQ(bench.metrics("huge").at(step + 1).at("loss"), bench.metrics("end").at(step).at("loss"));
}

TEST_F(TrainingData, AsRawTextIsPreparedOnceAndAgainWhenItChanges) {
  const std::string text = scratch.write("my données.jsonl", lines_of_text(60));
  const Words keys = any_vocab + Words{"data.train=" + text, "data.prepared_dir=" + scratch / "tokens"};
  EXPECT_THAT(bench.train("first", {1, 1, 2}, keys), HasSubstr("prepared 60 documents"));
  EXPECT_THAT(bench.train("second", {1, 1, 2}, keys), HasSubstr("reused 60 documents"));
  bench.expect_same_bits("first", "second");
  bench.train("by hand", {1, 1, 2}, any_vocab + Words{"data.train=" + prepared("own", {})});
  bench.expect_same_bits("first", "by hand");

  scratch.write("my données.jsonl", lines_of_text(60, "ward"));
  refuses("first", keys, "but has other tokens");
  EXPECT_THAT(bench.train("third", {}, keys), HasSubstr("reused 60 documents"));
  EXPECT_NE(bench.metrics("third").at(0).at("loss"), bench.metrics("first").at(0).at("loss"));
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch / "tokens"), {}), 3)
      << "the old tokens are replaced";

  const Words inside = any_vocab + Words{"data.train=" + text};
  EXPECT_THAT(bench.train("inside", {}, inside + Words{"run.stop_after=1"}), HasSubstr("inside/prepared"));
  EXPECT_THAT(bench.train("inside", {}, inside), HasSubstr("reused"));
}

TEST_F(TrainingData, ThatIsRefusedLeavesNothingBehind) {
  const std::string bad =
      "data.train=" + scratch.write("bad.jsonl", lines_of_text(30) + "{oops\n" + lines_of_text(30));
  refuses("run", any_vocab + Words{bad}, "bad.jsonl:31");
  refuses("run", any_vocab + Words{"data.train=" + scratch.write("short", "abc")}, "data.train has 4 tokens");
  refuses("run", any_vocab + Words{bad, "data.skip_bad_lines=true", "parallel.tensor=2"},
          "does not fit 1 rank");
  refuses("run", any_vocab + Words{bad, "data.field=body"}, "bad.jsonl:1");
  EXPECT_FALSE(fs::exists(scratch / "run"));
  EXPECT_THAT(bench.train("run", {}, any_vocab + Words{bad, "data.skip_bad_lines=true"}),
              HasSubstr("without 1 bad line"));
}

TEST_F(TrainingData, ThatWasPreparedBringsItsTokenizerAndMeetsNoOther) {
  fs::copy(tokenizer, scratch / "tokenizer");
  const std::string words = "data.train=" + prepared("words", {"--tokenizer", scratch / "tokenizer"});
  const std::string bytes = "data.train=" + prepared("bytes", {});
  bench.train("run", {}, any_vocab + Words{words, "run.stop_after=1"});
  EXPECT_EQ(run_kerf(1, {"generate", scratch / "run", "--prompt", "the", "--max-tokens", "2"}).status, 0);

  refuses("new", any_vocab + Words{words, "data.tokenizer=bytes"},
          "words.bin was prepared with the tokenizer");
  refuses("new", any_vocab + Words{bytes, "model.from=" + scratch / "run"},
          "bytes.bin was prepared with the tokenizer bytes");
  refuses("run", any_vocab + Words{bytes, "run.allow_change=data"}, "this model's ids are another's");
  refuses("new", any_vocab + Words{words, "data.validation=" + scratch / "bytes"},
          "prepare one of them again");
  expect_one_error(run_kerf(1, {"eval", scratch / "run", "--data", scratch / "bytes", "--seq-len", "8"}), 2,
                   "was prepared with");

  // Token files need no tokenizer, and the fingerprint still guards them.
  fs::remove_all(scratch / "tokenizer");
  EXPECT_THAT(bench.train("run", {}, any_vocab + Words{words}), HasSubstr("resuming after step 1"));
  EXPECT_THAT(bench.train("blind", {}, any_vocab + Words{words, "run.stop_after=1"}),
              HasSubstr("tokenizer is no longer at"));
  refuses("blind", any_vocab + Words{bytes, "run.allow_change=data"}, "this model's ids are another's");
  bench.train("blind", {}, any_vocab + Words{words});
  bench.expect_same_bits("blind", "run");

  write_tokens(scratch / "words", random_ids(500, 53));
  refuses("new", {words}, "words.kerf.json describes");
}

TEST_F(TrainingData, ThatCouldMeanTwoThingsIsRefused) {
  const std::string bytes = prepared("bytes", {});
  const std::string foreign = source("foreign", 30);
  refuses("run", any_vocab + Words{fmt::format("data.train=['{0}', '{0}.jsonl', '{1}']", bytes, foreign)},
          "both text and token files");
  refuses("run", any_vocab + Words{blend({{bytes, 1}, {bytes + ".idx", 1}})}, "twice");
  scratch.write("unsupported/tokenizer.json", R"({"model": {"type": "WordPiece", "vocab": {"a": 0}}})");
  refuses("run", any_vocab + Words{"data.train=" + bytes, "data.tokenizer=" + scratch / "unsupported"},
          "this model's ids are another's");

  scratch.write("bytes/text", lines_of_text(60));
  refuses("run", any_vocab + Words{"data.train=" + bytes}, "names both a folder and prepared tokens");
  EXPECT_THAT(bench.train("run", {}, any_vocab + Words{"data.train=" + bytes + "/"}),
              HasSubstr("prepared 60 documents"));
}

}  // namespace
}  // namespace kerf::test

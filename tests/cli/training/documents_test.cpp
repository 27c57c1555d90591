#include "tests/support/runs.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

// With documents of five tokens, a masked sample of twenty is four unmasked samples of five.
class MaskedDocuments : public testing::Test {
 protected:
  static constexpr int kLength = 5;
  static constexpr int kDocuments = 100;

  MaskedDocuments() {
    for (size_t end = kLength - 1; end < ids.size(); end += kLength) ids[end] = 52;
    scratch.write("five.idx", megatron_index(std::vector<int64_t>(kDocuments, kLength)));
    scratch.write("five.bin", packed(ids, 2));
  }

  // It validates on a copy.
  Words reading(const fs::path& path) const {
    for (const char* extension : {".bin", ".idx"}) {
      const fs::path file = fs::path(path).replace_extension(extension);
      if (fs::exists(file)) scratch.write("copies/" + file.filename().string(), read_file(file));
    }
    return {"data.train=" + path.string(),
            "data.validation=" + scratch / ("copies/" + path.filename().string()), "data.shuffle=false",
            "model.max_positions=20", "train.eval_samples=4"};
  }

  void train_apart(const std::string& name, const Words& keys) const {
    bench.train(name, {},
                reading(scratch / "five") + keys +
                    Words{"data.seq_len=5", "train.batch=28", "train.eval_samples=16"});
  }

  testing::AssertionResult learn_the_same(const std::string& name, const std::string& other) const {
    for (const State kind : kAllStates) {
      if (auto same = are_close(bench.state(name, kind), bench.state(other, kind), 2e-5); !same) return same;
    }
    const auto last = [&](const std::string& run) {
      const nlohmann::json row = bench.metrics(run).back();
      return Tensors{{"losses", {row.at("loss").get<double>(), row.at("val_loss").get<double>()}}};
    };
    return are_close(last(name), last(other), 2e-6);
  }

  const Workbench bench;
  const Scratch& scratch = bench.scratch();
  std::vector<int64_t> ids = random_ids(int64_t{kLength} * kDocuments, 52);
};

TEST_F(MaskedDocuments, TrainAsIfEachWereASampleOfItsOwn) {
  for (const auto& [mesh, keys] : std::vector<std::pair<Mesh, Words>>{
           {{2, 2, 1}, {"model.position=rope", "parallel.sequence=true"}},
           {{1, 1, 2}, {"model.position=learned", "model.window=2", "model.stride=3"}},
           {{},
            {"model.position=sinusoidal",
             "model.pattern=[{position: alibi}, {position: shaw}, {position: t5}]"}},
           {{}, {"model.latent=true", "model.kv_heads=6", "parallel.recompute=full"}}}) {
    const std::string& name = keys.front();
    train_apart(name + " apart", keys);
    EXPECT_THAT(bench.train(name, mesh, reading(scratch / "five") + keys + Words{"data.mask_documents=true"}),
                HasSubstr("documents are masked"));
    EXPECT_TRUE(learn_the_same(name, name + " apart")) << name;
  }
  bench.train("unmasked", {}, reading(scratch / "five"));
  EXPECT_FALSE(learn_the_same("unmasked", "model.position=rope apart"));
}

TEST_F(MaskedDocuments, OfBareIdsNeedTheirMark) {
  const Words keys = reading(scratch.write("bare.bin", packed(ids, 2))) +
                     Words{"data.format=nanogpt", "data.mask_documents=true"};
  for (const auto& [key, words] : {std::pair{"data.eod=~", "needs the id that parts them; set data.eod"},
                                   {"data.eod=</s>", "data.eod=</s> needs a tokenizer"},
                                   {"data.eod=53", "the model's vocabulary is 53"}})
    expect_one_error(run_kerf(1, bench.arguments("run", keys + Words{key})), 2, words);
  EXPECT_THAT(bench.train("wrong", {}, keys + Words{"data.eod=60", "model.vocab=61"}),
              HasSubstr("lack it; check data.eod"));

  train_apart("apart", {});
  bench.train("run", {}, keys + Words{"data.eod=52"});
  EXPECT_TRUE(learn_the_same("run", "apart"));
  expect_one_error(run_kerf(1, bench.arguments("run", keys + Words{"data.eod=51"})), 2,
                   "run.allow_change=data");

  const auto loss = [&](const Words& more) {
    const Outcome outcome = run_kerf(1, Words{"eval", scratch / "run", "--json", "--data"} + more);
    return nlohmann::json::parse(outcome.out).at("loss").get<double>();
  };
  scratch.write("whole.bin", packed({ids.begin(), ids.begin() + 81}, 2));
  const Words bare{scratch / "whole.bin", "data.format=nanogpt", "--seq-len"};
  EXPECT_NEAR(loss(bare + Words{"20", "data.mask_documents=true"}), loss(bare + Words{"5"}), 1e-5);
}

TEST_F(MaskedDocuments, KeepTheirMarkOverAResume) {
  const std::string tokenizer = KERF_SOURCE_DIR "/tests/fixtures/tokenizer";
  const Words keys = reading(scratch.write("bare.bin", packed(ids, 2))) +
                     Words{"data.format=nanogpt", "data.mask_documents=true", "model.vocab=~",
                           "data.tokenizer=" + tokenizer};
  bench.train("run", {}, keys + Words{"run.stop_after=1"});
  const std::string text =
      scratch.write("text", "to be, or not to be: that is the question, is it not? 1 2 3 4 5 6 7 8");
  ASSERT_EQ(
      run_kerf(1, {"prepare", text, "--tokenizer", tokenizer, "--eod", "52", "--out", scratch / "other"})
          .status,
      0);
  const Words other{fmt::format("data.validation=[{{path: '{}', format: megatron}}]", scratch / "other")};
  expect_one_error(run_kerf(1, bench.arguments("run", keys + other)), 2, "and now end with 52");
  EXPECT_THAT(bench.train("run", {}, keys), HasSubstr("resuming after step 1"));
}

}  // namespace
}  // namespace kerf::test

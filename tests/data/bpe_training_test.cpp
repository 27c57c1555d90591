#include "data/tokenizer/training/bpe_training.h"

#include <map>
#include <random>

#include "tests/support/working_folder.h"

namespace kerf::test {
namespace {

// Counts every pair anew for each merge.
std::vector<std::pair<std::string, std::string>> merges_by_definition(const WordCounts& counts) {
  std::vector<std::string> tokens;
  tokens.reserve(256);
  for (int byte = 0; byte < 256; ++byte) tokens.emplace_back(1, static_cast<char>(byte));
  std::vector<std::pair<std::vector<int>, int64_t>> words;
  for (const auto& [word, count] : counts)
    words.emplace_back(std::vector<int>(word.begin(), word.end()), count);
  for (std::vector<std::pair<std::string, std::string>> merges;;) {
    std::map<std::pair<int, int>, int64_t> pairs;
    for (const auto& [word, count] : words) {
      for (size_t at = 1; at < word.size(); ++at) pairs[{word[at - 1], word[at]}] += count;
    }
    if (pairs.empty()) return merges;
    const auto [left, right] =
        std::ranges::max_element(pairs, {}, [](const auto& pair) { return pair.second; })->first;
    for (auto& [word, count] : words) {
      for (auto at = word.begin(); at + 1 < word.end(); ++at) {
        if (at[0] != left || at[1] != right) continue;
        at = word.erase(at);
        *at = static_cast<int>(tokens.size());
      }
    }
    merges.emplace_back(tokens[left], tokens[right]);
    tokens.push_back(tokens[left] + tokens[right]);
  }
}

TEST(BpeTraining, MergesAsTheDefinitionSays) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 60; ++trial) {
    WordCounts words;
    for (int each = 0; each < 25; ++each) {
      std::string word(1 + random() % 14, ' ');
      for (char& letter : word) letter = static_cast<char>('a' + random() % (1 + trial % 4));
      words[word] += static_cast<int64_t>(1 + random() % 5);
    }
    const LearnedMerges learned = learn_merges(words, 1000);
    ASSERT_EQ(learned.merges, merges_by_definition(words)) << trial;
    int64_t occurrences = 0;
    for (const auto& [word, count] : words) occurrences += count;
    EXPECT_EQ(learned.tokens, occurrences);
  }
}

TEST(BpeTraining, GivesATokenizerToTrainWithAndNeverReplacesOne) {
  const WorkingFolder cwd;
  std::string text;
  for (int number = 0; number < 150'000; ++number)
    text += fmt::format("naïve word{} <|turn|>\n", number % 977);
  cwd.write("text.txt", text);
  const Words command{"tokenizer", "text.txt", "--vocab", "400", "--special", "<|turn|>", "--out"};
  cwd.run(command + Words{"one", "--threads", "1"});
  cwd.run(command + Words{"three", "--threads", "3"});
  EXPECT_EQ(read_file(cwd / "one/tokenizer.json"), read_file(cwd / "three/tokenizer.json"));

  const auto tokenizer = open_tokenizer(cwd / "one", {});
  EXPECT_EQ(tokenizer->vocab(), 400);
  EXPECT_EQ(tokenizer->end_of_document(), 398);
  EXPECT_THAT(tokenizer->encode("naïve word<|turn|>"),
              testing::ElementsAre(testing::Gt(255), testing::Gt(255), 399));
  EXPECT_EQ(tokenizer->find("turn"), std::nullopt);
  EXPECT_THAT(cwd.train({"data.tokenizer=one"}), testing::HasSubstr("vocabulary 400"));

  expect_one_error(cwd.kerf(command + Words{"one"}), 2, "already exists");
  expect_one_error(cwd.kerf({"tokenizer", "text.txt", "--vocab", "256", "--out", "x"}), 2,
                   "must be from 257");
  EXPECT_THAT(cwd.kerf({"tokenizer", "--special", "[PAD]", "--special", "[a,b]", "text.txt", "--vocab", "9k",
                        "--out", "x"})
                  .err,
              testing::HasSubstr("--vocab 9000 was not reached"));
  EXPECT_EQ(open_tokenizer(cwd / "x", {})->encode("[PAD][a,b]").size(), 2);
}

}  // namespace
}  // namespace kerf::test

#include <cmath>
#include <numeric>
#include <set>

#include "tests/support/datasets.h"
#include "tests/support/files.h"
#include "tests/support/property.h"

namespace kerf::test {
namespace {

using Numbers = std::vector<int64_t>;

// Token i is `first` + i, however many there are.
class Counting final : public TokenSource {
 public:
  Counting(int64_t first, int64_t size) : first_(first), size_(size) {}

  std::string path() const override { return "counting"; }
  int64_t size() const override { return size_; }
  void read(int64_t first, std::span<int64_t> ids) const override {
    std::iota(ids.begin(), ids.end(), first_ + first);
  }

 private:
  int64_t first_;
  int64_t size_;
};

constexpr int64_t kSourceApart = int64_t{1} << 48;

Samples counting_samples(const Numbers& sizes, const std::vector<double>& weights, SampleRules rules) {
  Mixture mixture{std::vector<Corpus>(sizes.size()), weights};
  for (int64_t i = 0; i < std::ssize(sizes); ++i)
    mixture.sources[i].add(std::make_shared<Counting>(i * kSourceApart, sizes[i]));
  rules.vocab = std::numeric_limits<int64_t>::max();
  return {std::move(mixture), std::move(rules)};
}

int64_t first_id(const Samples& samples, int64_t n) {
  Sample sample;
  samples.read(n, sample);
  EXPECT_EQ(sample.ids.back(), sample.ids.front() + std::ssize(sample.positions));
  return sample.ids.front();
}

// Some are zero, and the rest span nine orders of magnitude.
std::vector<double> pick_weights(int count) {
  std::vector<double> weights(count);
  for (double& weight : weights)
    weight = pick(0, 9) == 0 ? 0 : pick(1, 999) * std::pow(10, -pick(0, 2) * pick(0, 3));
  weights[pick(0, count - 1)] = pick(1, 999);
  return weights;
}

TEST(Samples, OverlapByOneTokenAndWrapIntoFreshlyShuffledEpochs) {
  const auto epoch = [&](std::optional<uint64_t> seed, int number) {
    const Samples samples = counting_samples({4 * 50 + 3}, {1}, {.seq_len = 4, .shuffle_seed = seed});
    Numbers starts;
    for (int n = 50 * number; n < 50 * (number + 1); ++n) starts.push_back(first_id(samples, n));
    return starts;
  };
  const Numbers in_order = epoch(std::nullopt, 0);
  for (int64_t i = 0; i < 50; ++i) EXPECT_EQ(in_order[i], 4 * i);
  EXPECT_EQ(epoch(std::nullopt, 3), in_order);
  const std::set<Numbers> orders{in_order, epoch(1, 0), epoch(1, 1), epoch(2, 0)};
  EXPECT_EQ(orders.size(), 4);
  for (const Numbers& order : orders) EXPECT_TRUE(std::ranges::is_permutation(order, in_order));
}

TEST(Samples, OfEachSourceComeOnceInEachOfItsEpochs) {
  EXPECT_TRUE(holds([] {
    const int seq_len = pick(1, 5);
    Numbers sizes(pick(1, 6));
    for (int64_t& size : sizes) size = pick(seq_len + 1, 150);
    const Samples samples = counting_samples(sizes, pick_weights(static_cast<int>(sizes.size())),
                                             {.seq_len = seq_len, .shuffle_seed = pick(0, 1000)});
    std::vector<std::set<int64_t>> seen(sizes.size());
    for (int n = 0; n < 600; ++n) {
      const int64_t id = first_id(samples, n);
      const int64_t source = id / kSourceApart;
      const int64_t offset = id % kSourceApart;
      RC_ASSERT(offset % seq_len == 0 && offset + seq_len < sizes[source]);
      RC_ASSERT(seen[source].insert(offset).second);
      if (std::ssize(seen[source]) == (sizes[source] - 1) / seq_len) seen[source].clear();
    }
  }));
}

TEST(Blend, KeepsItsWeightsAtEveryPointOfAnyRun) {
  EXPECT_TRUE(holds([] {
    const std::vector<double> weights = pick_weights(pick(1, 700));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    const Blend blend(weights);
    const int64_t first = pick(0, 1) * int64_t{pick(0, 1'000'000)} * pick(0, 1'000'000);
    Numbers counts = consumed_before(first, blend, {});
    RC_ASSERT(std::accumulate(counts.begin(), counts.end(), int64_t{0}) == first);
    const int64_t end = first + pick(0, 2000);
    for (int64_t n = first; n < end; ++n) {
      const Blend::Turn turn = blend.turn(n);
      RC_ASSERT(weights[turn.source] > 0);
      RC_ASSERT(turn.earlier == counts[turn.source]++);
    }
    // Half a turn a split, and the rounding of a weight to 40 bits.
    const double slack = std::ceil(std::log2(weights.size())) / 2 + 1e-9 * static_cast<double>(end);
    for (size_t i = 0; i < weights.size(); ++i)
      RC_ASSERT(std::abs(static_cast<double>(counts[i]) - static_cast<double>(end) * weights[i] / total) <=
                slack);
  }));
}

TEST(Blend, HasTheOrderThatRunsHaveStored) {
  const auto order = [](const std::vector<double>& weights) {
    std::string sources;
    for (int n = 0; n < 10; ++n) sources += static_cast<char>('a' + Blend(weights).turn(n).source);
    return sources;
  };
  EXPECT_EQ(order({1, 1}), "ababababab");
  EXPECT_EQ(order({5, 3, 2}), "abacabacab");
  EXPECT_EQ(Blend(std::vector{0.3, 0.7}).checksum(), Blend(std::vector{3.0, 7.0}).checksum());
  EXPECT_NE(Blend(std::vector{0.3, 0.7}).checksum(), Blend(std::vector{7.0, 3.0}).checksum());
}

TEST(Samples, OfATrillionTokensNeedNoIndexAndATinySourceWraps) {
  const Samples samples =
      counting_samples({1'000'000'000'001, 2049}, {1, 1e-9}, {.seq_len = 2048, .shuffle_seed = 0});
  const Blend blend(samples.mixture().weights);
  Range turns{0, int64_t{1} << 40};
  while (turns.size() > 1) {  // to the tiny source's fifth turn
    const int64_t middle = std::midpoint(turns.begin, turns.end);
    (blend.count(1, middle) < 5 ? turns.begin : turns.end) = middle;
  }
  EXPECT_EQ(first_id(samples, turns.begin), kSourceApart);
  EXPECT_EQ(samples.place_of(turns.begin).epoch, 4);
  EXPECT_LT(first_id(samples, turns.begin + 1), 1'000'000'000'000);
}

TEST(Sources, HaveWeightsThatMakeSense) {
  EXPECT_THAT([] { check_sources(data_of({"a", "b"}, {1})); }, RefusedWith("gives a a weight, but not b"));
  EXPECT_THAT([] { check_sources(data_of({"a", "b"}, {0, 0})); },
              RefusedWith("every weight of data.train is 0"));
  EXPECT_THAT([] { check_sources(data_of({"a", "./a"}, {1, 2})); }, RefusedWith("blends ./a twice"));
  proto::DataConfig data = data_of({"a", "a"});
  check_sources(data);
  data.set_validation_split(0.1);
  data.add_validation()->set_path("b");
  EXPECT_THAT([&] { check_sources(data); }, RefusedWith("both give validation data"));
}

TEST(Positions, RestartAtEachDocumentOfEveryKindOfFile) {
  constexpr int32_t kMark = 256;
  const Scratch scratch;
  EXPECT_TRUE(holds([&] {
    proto::DataConfig data;
    Numbers positions;  // in the whole stream
    for (int file = pick(1, 3); file > 0; --file) {
      const int kind = pick(0, 3);
      Numbers ids;
      Numbers sequences;
      Numbers documents{0};
      std::string lines;
      for (int document = pick(1, 6); document > 0; --document) {
        const int length = pick(1, 12);
        for (int position = 0; position < length; ++position) positions.push_back(position);
        ids.resize(ids.size() + length, 'x');
        lines += fmt::format("{{\"text\": \"{}\"}}\n", std::string(length - 1, 'x'));
        // An index needs no mark, and has the last word over one.
        ids[ids.size() - (kind == 0 ? pick(1, length) : kind == 1 ? length : 1)] = kMark;
        const int head = pick(0, length);
        sequences.insert(sequences.end(), {head, length - head});
        documents.push_back(std::ssize(sequences));
      }
      const std::string name = fmt::format("{}-{}", file, kind);
      proto::DataSource& source = *data.add_train();
      if (kind == 0) scratch.write(name + ".idx", megatron_index(sequences, 8, documents));
      if (kind == 2) source.set_format(proto::DATA_FORMAT_NANOGPT);
      source.set_path(kind == 3
                          ? scratch.write(name + ".jsonl", lines)
                          : scratch.write(name + ".bin", kind == 1 ? llmc_file(ids, 2) : packed(ids, 2)));
    }
    const int seq_len = pick(1, 20);
    const Mixture mixture = open_as_bytes(data).training;
    const Samples masked(mixture, {.seq_len = seq_len, .vocab = 257, .masks_by = DocumentMark{kMark}});
    const Samples plain(mixture, {.seq_len = seq_len, .vocab = 257});
    Sample sample;
    for (int64_t n = 0; n < masked.count(); ++n) {
      masked.read(n, sample);
      for (int64_t i = 0; i < seq_len; ++i)
        RC_ASSERT(sample.positions[i] == std::min(i, positions[n * seq_len + i]));
      plain.read(n, sample);
      RC_ASSERT(sample.positions.back() == seq_len - 1);
    }
  }));
}

TEST(Positions, AlsoRestartAfterAMarkThatTheUserNamed) {
  const Scratch scratch;
  const Mixture mixture =
      open_as_bytes(data_of({write_tokens(scratch / "a", {1, 1, 1, 1, 9, 1, 1, 9, 1})})).training;
  Sample sample;
  Samples(mixture, {.seq_len = 8, .vocab = 10, .masks_by = DocumentMark{9, true}}).read(0, sample);
  EXPECT_THAT(sample.positions, testing::ElementsAre(0, 1, 2, 0, 1, 0, 1, 2));
}

}  // namespace
}  // namespace kerf::test

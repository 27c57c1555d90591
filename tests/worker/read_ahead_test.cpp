#include "worker/input/read_ahead.h"

#include <future>

#include "model/graph/value.h"
#include "tests/support/files.h"

namespace kerf::test {
namespace {

// Each token is its offset. It tells when the second sample of four tokens is read, and minds a second time.
class Watched final : public TokenSource {
 public:
  std::string path() const override { return "watched"; }
  int64_t size() const override { return 100; }
  void read(int64_t first, std::span<int64_t> ids) const override {
    for (int64_t& id : ids) id = first++;
    if (ids.front() == 4) second_is_read.set_value();
  }

  mutable std::promise<void> second_is_read;
};

TEST(ReadAhead, ReadsTheNextBatchUnaskedAndKeepsItsFaultUntilItIsTaken) {
  const auto file = std::make_shared<Watched>();
  Mixture mixture{{Corpus()}, {1}};
  mixture.sources[0].add(file);
  const Samples samples(mixture, {.seq_len = 4, .vocab = 14});
  const auto sample = [&](int64_t n) { return BatchOrder{&samples, {n, n + 1}}; };
  Pulse pulse;
  ReadAhead reader(4, 0, pulse);

  const std::span<const int32_t> first = reader.take(sample(0), sample(1));
  ASSERT_EQ(file->second_is_read.get_future().wait_for(std::chrono::minutes(1)), std::future_status::ready);
  EXPECT_EQ(first.size(), 4 * BatchColumns::kCount);
  EXPECT_EQ(first[BatchColumns::kTarget.begin], 1);
  EXPECT_EQ(reader.take(sample(1), sample(3))[BatchColumns::kToken.begin], 4);
  EXPECT_EQ(reader.take(sample(2), sample(3))[BatchColumns::kToken.begin], 8) << "not what was expected";
  EXPECT_THAT([&] { reader.take(sample(3), {}); }, RefusedWith("the id 14"));
  EXPECT_TRUE(reader.take({&samples, {5, 5}}, {}).empty());
}

}  // namespace
}  // namespace kerf::test

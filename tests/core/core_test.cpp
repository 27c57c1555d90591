#include <bit>
#include <cmath>
#include <numbers>
#include <set>

#include "core/dtype.h"
#include "core/random.h"
#include "core/slice.h"
#include "core/units.h"
#include "tests/support/files.h"
#include "tests/support/property.h"

namespace kerf::test {
namespace {

TEST(Share, TilesTheRangeWithTheLargestFirst) {
  EXPECT_TRUE(holds([] {
    const int count = pick(0, 100);
    const int parts = pick(1, 20);
    int64_t end = 0;
    for (int index = 0; index < parts; ++index) {
      const Range part = share(count, parts, index);
      RC_ASSERT(part.begin == end);
      RC_ASSERT(part.size() == count / parts + (index < count % parts ? 1 : 0));
      end = part.end;
    }
    RC_ASSERT(end == count);
  }));
}

TEST(Slice, CoverageSeesGapsOverlapsAndStrays) {
  const Slice whole{{0, 4}, {0, 4}};
  const Slice top{{0, 2}, {0, 4}};
  EXPECT_TRUE(covers_once(whole, std::vector<Slice>{top, {{2, 4}, {0, 1}}, {{2, 4}, {1, 4}}}));
  EXPECT_FALSE(covers_once(whole, std::vector<Slice>{top}));
  EXPECT_FALSE(covers_once(whole, std::vector<Slice>{top, {{1, 3}, {0, 4}}}));
  EXPECT_FALSE(covers_once(whole, std::vector<Slice>{top, {{3, 5}, {0, 4}}}));
}

TEST(Random, PermutesAnyCount) {
  EXPECT_TRUE(holds([] {
    const int count = pick(1, 600);
    const Random random(pick(0, 1000), "order");
    std::set<int64_t> seen;
    for (int i = 0; i < count; ++i) seen.insert(random.permute(i, count));
    RC_ASSERT(std::ssize(seen) == count);
    RC_ASSERT(*seen.begin() == 0);
    RC_ASSERT(*seen.rbegin() == count - 1);
  }));
}

// Checkpoints hold only a count of samples, so the order behind it must never change.
TEST(Random, KeepsItsStream) {
  const Random random(7, "samples", 2);
  EXPECT_EQ(random.bits(5), 8714217047453408216U);
  EXPECT_EQ(random.permute(5, 1'000'000'000'000), 677416434741);
}

TEST(Random, NormalsAreStandardAndSitesIndependent) {
  constexpr int kCount = 200'000;
  const Random one(0, "a");
  const Random other(0, "b");
  std::array<double, 5> means{};
  for (int i = 0; i < kCount; ++i) {
    const double x = one.normal(i);
    const std::array terms{x, x * x - 1, (x * x * x * x - 3) / 7, x * other.normal(i), x * one.normal(i + 1)};
    for (size_t k = 0; k < terms.size(); ++k) means.at(k) += terms.at(k) / kCount;
  }
  EXPECT_THAT(means, testing::Each(testing::DoubleNear(0, 0.012)));
}

TEST(Random, NormalsAreBoxAndMullersWhetherDrawnAloneOrInRows) {
  const Random random(3, "weights");
  std::vector<float> row(100'003);
  random.fill_normal(77, row);
  for (size_t i = 0; i < row.size(); ++i) {
    const uint64_t word = random.bits(77 + i);
    const double radius = std::sqrt(-2 * std::log(static_cast<double>((word >> 40) + 1) * 0x1p-24));
    ASSERT_NEAR(row[i], radius * std::cos(static_cast<double>(word & 0xffffff) * 0x1p-23 * std::numbers::pi),
                2e-6);
    ASSERT_EQ(row[i], random.normal(77 + i));
  }
}

TEST(DType, ConvertsHalves) {
  EXPECT_EQ(to_bfloat16(1 + 0x1p-8F), 0x3f80) << "a tie goes to the even one";
  EXPECT_EQ(to_bfloat16(1 + 0x3p-8F), 0x3f82);
  EXPECT_EQ(to_bfloat16(-1 - 0x1.01p-8F), 0xbf81);
  EXPECT_TRUE(std::isnan(from_bfloat16(to_bfloat16(std::bit_cast<float>(0x7f800001)))));
  EXPECT_EQ(from_float16(0xc500), -5);
  EXPECT_EQ(from_float16(0x7bff), 65504);
  EXPECT_EQ(from_float16(0x0003), 0x3p-24F);
  EXPECT_TRUE(std::isinf(from_float16(0x7c00)));
  EXPECT_TRUE(std::isnan(from_float16(0x7e00)));
}

TEST(AtomicFile, LeavesTheOldFileUnlessCommitted) {
  const Scratch scratch;
  const std::string path = scratch.write("file", "old");
  AtomicFile(path).write("new");
  EXPECT_EQ(read_file(path), "old");
  write_atomically(path, "new");
  EXPECT_EQ(read_file(path), "new");
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch.path()), {}), 1);
}

TEST(Units, KeepThreeDigits) {
  EXPECT_EQ(format_count(950), "950");
  EXPECT_EQ(format_count(999'999), "1.00M");
  EXPECT_EQ(format_count(12'345'000'000), "12.3B");
  EXPECT_EQ(format_bytes(3 << 29), "1.50 GiB");
  EXPECT_EQ(format_duration(59.7), "1m00s");
  EXPECT_EQ(format_duration(187'200), "2d04h");
}

}  // namespace
}  // namespace kerf::test

#include <set>

#include "tests/fuzz/targets.h"
#include "tests/support/files.h"

namespace kerf::test {
namespace {

// An input's name says whether it is to be taken: good-* or bad-*.
TEST(Fuzz, SeedsAndFindingsAreTakenOrRefusedAsTheirNamesSay) {
  const Scratch scratch;
  for (const fuzz::Target& target : fuzz::kTargets) {
    std::set<std::string> verdicts;
    for (const fs::path& input :
         fs::directory_iterator(fs::path(KERF_SOURCE_DIR "/tests/fuzz/corpus") / target.name)) {
      SCOPED_TRACE(input.string());
      std::optional<std::string> refusal;
      EXPECT_NO_THROW(refusal = target.refusal(read_file(input), scratch.path()));
      const std::string verdict = refusal ? "bad-" : "good-";
      EXPECT_THAT(input.filename().string(), testing::StartsWith(verdict)) << refusal.value_or("");
      verdicts.insert(verdict);
    }
    EXPECT_EQ(verdicts.size(), 2) << target.name;
  }
}

TEST(Fuzz, AnyOtherFailureIsAFinding) {
  const auto failing = [](auto attempt) { return [=] { fuzz::Target{"", attempt}.refusal("", {}); }; };
  EXPECT_THROW(failing([](std::string_view, const fs::path&) { throw Error("ours"); })(), Error);
  EXPECT_THAT(failing([](std::string_view, const fs::path&) { throw InputError("\x1b[2J"); }),
              testing::ThrowsMessage<Error>(testing::HasSubstr("not fit to print: \\x1b[2J")));
}

}  // namespace
}  // namespace kerf::test

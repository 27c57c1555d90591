#include "core/input_limits.h"

#include "tests/support/files.h"

namespace kerf::test {
namespace {

TEST(InputLimits, AFileMustBeUnderItsLimitEvenIfItHasNoSize) {
  const Scratch scratch;
  const std::string path = scratch.write("four", "abcd");
  EXPECT_EQ(read_file_under(path, 5, "a note"), "abcd");
  EXPECT_THAT([&] { read_file_under(path, 4, "a note"); },
              RefusedWith("four is too large for a note, which must be under 4 B"));
  EXPECT_THAT([] { read_file_under("/dev/zero", 1 << 20, "a note"); }, RefusedWith("too large"));
  EXPECT_THAT([&] { read_file_under(scratch.path(), 1 << 20, "a note"); }, RefusedWith("Is a directory"));
}

TEST(InputLimits, OnlyBracketsOutsideStringsNest) {
  const std::string most(kMostNesting, '[');
  EXPECT_NO_THROW(check_json_nesting(most + R"("[\"[{"]{}[])"));
  EXPECT_THAT([&] { check_json_nesting("]]" + most + "\"\\\\\",\n{"); },
              RefusedWith("on line 2, it nests more than 64 levels deep"));
}

TEST(InputLimits, TextIsMadeFitToPrint) {
  EXPECT_EQ(printable("\"é\\ 世😀"), "\"é\\ 世😀");
  EXPECT_EQ(printable("\x1b\n\x7f\u009b"), R"(\x1b\x0a\x7f\xc2\x9b)");
  EXPECT_EQ(printable("\xe9 \xc0\x80 \xed\xa0\x80 \xf4\x90\x80\x80 \xe4\xb8"),
            R"(\xe9 \xc0\x80 \xed\xa0\x80 \xf4\x90\x80\x80 \xe4\xb8)");
  EXPECT_EQ(printable("ab世 and 界yz", 8), "ab ... yz");
}

}  // namespace
}  // namespace kerf::test

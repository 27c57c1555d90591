#include "data/text/prepare.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "coordinator/watch/progress_bar.h"
#include "core/stopwatch.h"
#include "tests/support/launch.h"

namespace kerf::test {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;

Words entries_of(const fs::path& folder) {
  Words names;
  for (const fs::path& path : fs::directory_iterator(folder)) names.push_back(path.filename());
  return names;
}

TEST(PrepareCommand, WritesTheDocumentsOfItsInputsInOrder) {
  const Scratch scratch;
  scratch.write("mes données/b.txt", "b\r\n");
  scratch.write("mes données/a.jsonl", "{\"body\": \"a\"}\nbad\n");
  const std::string prefix = scratch / "new/set";
  const Outcome outcome =
      run_kerf(1, {"prepare", scratch.write("z", "z"), scratch / "mes données", "--out", prefix, "--field",
                   "body", "--skip-bad-lines", "--eod", "7", "--threads", "3"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(read_file(prefix + ".bin"), "z\0\7\0a\0\7\0b\0\n\0\7\0"s);
  EXPECT_THAT(outcome.out, HasSubstr("3 documents, 7 tokens, 1 skipped line"));
  EXPECT_THAT(outcome.err, HasSubstr("a.jsonl:2: the line is not JSON"));
}

TEST(PrepareCommand, RecordsItsTokenizer) {
  const Scratch scratch;
  const std::string folder = KERF_SOURCE_DIR "/tests/fixtures/tokenizer";
  const Outcome outcome = run_kerf(1, {"prepare", scratch.write("a.jsonl", "the end"), "--format", "text",
                                       "--out", scratch / "set", "--tokenizer", folder});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto tokenizer = open_tokenizer(folder, {});
  const std::vector<int32_t> ids = tokenizer->encode("the end");
  std::vector<uint16_t> wanted(ids.begin(), ids.end());
  wanted.push_back(tokenizer->end_of_document().value_or(-1));
  EXPECT_EQ(read_file(scratch / "set.bin"),
            std::string(reinterpret_cast<char*>(wanted.data()), 2 * wanted.size()));
  const proto::Prepared record = read_prepared(scratch / "set").value_or(proto::Prepared());
  EXPECT_EQ(record.tokenizer(), folder);
  EXPECT_EQ(record.tokenizer_fingerprint(), tokenizer->fingerprint());
}

TEST(PrepareCommand, TakesTheTokenizerOfARun) {
  const Scratch scratch;
  const std::string run = KERF_SOURCE_DIR "/tests/fixtures/stored_runs/version-2";
  const Outcome outcome =
      run_kerf(1, {"prepare", scratch.write("a", "a"), "--out", scratch / "set", "--tokenizer", run});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(read_prepared(scratch / "set").value_or(proto::Prepared()).tokenizer(), "bytes");
}

TEST(PrepareCommand, RefusesWhatItCannotDoAndWritesNothing) {
  const Scratch scratch;
  const Scratch output;
  const std::string text = scratch.write("a.txt", "a");
  const std::string endless = scratch.write(
      "t/tokenizer.json", read_file(KERF_SOURCE_DIR "/tests/fixtures/tokenizer/tokenizer.json"));
  for (const auto& [arguments, words] : {std::pair{Words{scratch / "absent"}, "absent does not exist"},
                                         {{write_tokens(scratch / "ids", {1, 2})}, "token file"},
                                         {{scratch.write("b.jsonl", "\n[]")}, "b.jsonl:2"},
                                         {{text, "--threads", "0"}, "--threads must be"},
                                         {{text, "--eod", "257"}, "--eod"},
                                         {{text, "--tokenizer", "gpt2"}, "--tokenizer gpt2 does not exist"},
                                         {{text, "--tokenizer", endless}, "name one with --eod"}})
    expect_one_error(run_kerf(1, Words{"prepare", "--out", output / "set"} + arguments), 2, words);
  EXPECT_THAT(entries_of(output.path()), testing::IsEmpty());
  expect_one_error(run_kerf(1, {"prepare", scratch / "t", "--out", scratch / "t/new/set"}), 2,
                   "in the input folder");
  EXPECT_THAT(entries_of(scratch / "t"), testing::ElementsAre("tokenizer.json"));
}

TEST(PrepareCommand, RemovesItsDraftsOnASignalOrAFullDisk) {
  const Scratch scratch;
  const Scratch output;
  // Gigabytes to read, and next to nothing to write.
  const std::string blank = scratch.write("a.jsonl", "{\"text\": \"a\"}" + std::string(1 << 22, '\n'));
  const Words command{KERF_BINARY, "prepare", "--out", output / "set"};
  for (const int signal : {SIGINT, SIGTERM}) {
    Process job(command + Words(2000, blank));
    for (const Stopwatch waited; !fs::exists(output / ".set.bin.partial") && waited.seconds() < 60;)
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    ::kill(job.id(), signal);
    EXPECT_EQ(job.wait().status, 128 + signal);
    EXPECT_THAT(entries_of(output.path()), testing::IsEmpty());
  }
  const Outcome full =
      Process(Words{"prlimit", "--fsize=100000"} + command + Words{blank, "--format", "text"}).wait();
  expect_one_error(full, 1, "cannot write");
  EXPECT_THAT(entries_of(output.path()), testing::IsEmpty());
}

// What a bar shows of a task that takes 20 seconds: on its descriptor, then in plain lines.
std::pair<std::string, Words> shown_on_a_terminal(const char* term, const char* no_color) {
  const File terminal("/dev/ptmx", File::Mode::read);
  ::unlockpt(terminal.descriptor());
  const File screen(::ptsname(terminal.descriptor()), File::Mode::append);
  ::setenv("TERM", term, 1);
  ::setenv("NO_COLOR", no_color, 1);
  Words lines;
  {
    ProgressBar bar("task", [&](const std::string& line) { lines.push_back(line); }, screen.descriptor());
    bar.update_at(0, 0, 0);
    for (int64_t second = 1; second < 20; ++second)
      bar.update_at(static_cast<double>(second), second << 20, 20 << 20);
  }
  screen.write("$");
  std::string shown;
  for (char byte = 0; ::read(terminal.descriptor(), &byte, 1) == 1 && byte != '$';) shown += byte;
  return {shown, lines};
}

TEST(ProgressBar, IsLiveOnATerminalAndElsewhereSparse) {
  const auto [plain, no_lines] = shown_on_a_terminal("xterm", "1");
  EXPECT_THAT(plain, HasSubstr("\rtask [#############--------------] 50% of 20.0 MiB, 1.00 MiB/s, 10s left"));
  EXPECT_THAT(plain, testing::EndsWith("\r\x1b[K"));
  EXPECT_THAT(no_lines, testing::IsEmpty());
  EXPECT_THAT(shown_on_a_terminal("xterm", "").first, HasSubstr("\x1b[32m"));
  const auto [nothing, lines] = shown_on_a_terminal("dumb", "");
  EXPECT_EQ(nothing, "");
  EXPECT_THAT(lines, testing::ElementsAre("task: 25% of 20.0 MiB, 1.00 MiB/s, 15s left", HasSubstr("50%"),
                                          HasSubstr("75%")));
}

}  // namespace
}  // namespace kerf::test

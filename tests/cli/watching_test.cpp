#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <set>
#include <sstream>
#include <thread>

#include "coordinator/planner/known_clusters.h"
#include "coordinator/watch/hardware.h"
#include "core/stopwatch.h"
#include "proto/tensorboard.pb.h"
#include "tests/support/runs.h"

// The log, and TensorBoard's files.
namespace kerf::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

TEST(Log, HasAlignedStepsBetweenAnOverviewAndASummary) {
  const Workbench bench;
  const std::string log = bench.train("run", {1, 2, 1}, {"train.steps=12", "log.peak_flops=1e10"});
  size_t place = 0;
  for (const char* label : {"model ", "data ", "hosts ", "layout ", "peak    20 GFLOP/s", "step  1/12",
                            "eval ", "step 12/12", "saved ", "summary 12 steps, 1.68k tokens", "done "})
    ASSERT_NE(place = log.find(std::string("  ") + label, place), std::string::npos) << label << log;
  EXPECT_THAT(log, Not(ContainsRegex("\x1b|\r")))
      << "mpirun gives a rank a terminal, wherever its own output goes";

  std::set<size_t> columns;
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with(" left")) columns.insert(line.find(" tokens/s"));
  }
  EXPECT_EQ(columns.size(), 1);
  const double flops = nlohmann::json::parse(read_file(bench.scratch() / "run/plan.json")).at("step_flops");
  const nlohmann::json last = bench.metrics("run").back();
  const double share = flops / last.at("step_seconds").get<double>() / 2e10;
  EXPECT_DOUBLE_EQ(last.at("peak_share"), share);
  EXPECT_THAT(log, ContainsRegex(fmt::format("step 12/12 .* {:.0f}% MFU +[0-9.]+ MiB", 100 * share)));
  EXPECT_THAT(log, HasSubstr(fmt::format("to {:.4f}, validation {:.4f}", last.at("loss").get<double>(),
                                         last.at("val_loss").get<double>())));
}

TEST(Log, KnowsThePeakOfKnownGpusAndCountsASharedOneOnce) {
  proto::Cluster cluster = nominal_cluster(proto::DEVICE_CUDA, proto::PRECISION_BFLOAT16);
  proto::Job job;
  proto::Config& config = *job.mutable_config();
  config.mutable_train()->set_device(proto::DEVICE_CUDA);
  config.mutable_train()->set_dtype(proto::PRECISION_BFLOAT16);
  for (proto::RankResources& rank : *cluster.mutable_ranks()) rank.mutable_gpu()->set_name("NVIDIA H200");
  cluster.mutable_ranks(1)->mutable_gpu()->set_id("0");
  EXPECT_EQ(describe_peak(find_peak(cluster, job, {})), "peak    6923 TFLOP/s, as published");
  EXPECT_THAT(describe_hardware(cluster, config), HasSubstr("7 x NVIDIA H200"));
  cluster.mutable_ranks(2)->mutable_gpu()->set_name("NVIDIA H100 PCIe");
  EXPECT_FALSE(find_peak(cluster, job, {}));
}

// What a terminal receives from a job whose output it is.
std::string on_a_terminal(int ranks, const Words& arguments, const Words& environment) {
  const File terminal("/dev/ptmx", File::Mode::read);
  ::unlockpt(terminal.descriptor());
  const File screen(::ptsname(terminal.descriptor()), File::Mode::append);
  Process job(Words{"sh", "-c", R"("$@" >"$0"; printf '\004' >"$0")", screen.path(), "env", "TERM=xterm"} +
              environment + launcher(ranks) + Words{KERF_BINARY} + arguments);
  std::string shown;
  for (char byte = 0; ::read(terminal.descriptor(), &byte, 1) == 1 && byte != '\004';) shown += byte;
  return shown;
}

TEST(Log, HasColoursAndALiveBarOnATerminalAloneAndUnderMpirun) {
  const Workbench bench;
  for (int ranks = 1; ranks <= (has_open_mpi() ? 2 : 1); ++ranks) {
    const std::string name = std::to_string(ranks) + "\x1b[41m";
    const std::string shown =
        on_a_terminal(ranks, bench.arguments(name, layout_keys({1, ranks, 1})), {"NO_COLOR="});
    EXPECT_THAT(shown, HasSubstr("\rtraining [\x1b[32m#"));
    EXPECT_THAT(shown, HasSubstr("\x1b[36meval    validation loss"));
    EXPECT_LT(shown.rfind("training ["), shown.rfind("summary"));
    EXPECT_THAT(shown, Not(HasSubstr("\x1b[41m")));
    EXPECT_THAT(read_file(bench.scratch() / (name + "/coordinator.log")), Not(ContainsRegex("\x1b|\r")));
  }
  const std::string plain = on_a_terminal(1, bench.arguments("plain", layout_keys({})), {"NO_COLOR=1"});
  EXPECT_THAT(plain, HasSubstr("\rtraining [#"));
  EXPECT_THAT(plain, Not(ContainsRegex("\x1b\\[[0-9]+m")));
}

TEST(Log, ThatNobodyReadsHoldsUpNoStepAndLosesNoLine) {
  const Workbench bench;
  make_folder(bench.scratch() / "run");
  const Words pipes{bench.scratch() / "run/coordinator.log", bench.scratch() / "output"};
  std::vector<int> ends;
  for (const std::string& pipe : pipes) {
    ASSERT_EQ(::mkfifo(pipe.c_str(), 0600), 0);
    ends.push_back(::open(pipe.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    ASSERT_EQ(::fcntl(ends.back(), F_SETPIPE_SZ, 4096), 4096);
  }
  Process job(Words{"sh", "-c", R"(exec "$@" >"$0")", pipes.back(), KERF_BINARY} +
              bench.arguments("run", layout_keys({}) + Words{"train.steps=150"}));
  const Stopwatch waited;
  while (!fs::exists(bench.scratch() / "run/checkpoints/step-00000150/manifest.json")) {
    ASSERT_LT(waited.seconds(), 100) << "the log holds up the training";
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  for (size_t i = 0; i < pipes.size(); ++i) {
    std::string lines;
    ::fcntl(ends[i], F_SETFL, 0);
    for (char byte = 0; !lines.ends_with("finished at") && ::read(ends[i], &byte, 1) == 1;) lines += byte;
    for (int step = 1; step <= 150; ++step) ASSERT_THAT(lines, HasSubstr(fmt::format("step {:3}/150", step)));
  }
  EXPECT_EQ(job.wait().status, 0);
  for (const int end : ends) ::close(end);
}

uint32_t masked_crc32c(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc % 2 == 1 ? (crc >> 1) ^ 0x82f63b78 : crc >> 1;
  }
  return std::rotr(~crc, 15) + 0xa282ead8;
}

using Scalars = std::vector<std::pair<int64_t, float>>;

// As a reader that forgets nothing would find them.
Scalars scalars_in(const fs::path& folder, const std::string& tag) {
  Scalars scalars;
  for (const fs::path& path : std::set<fs::path>(fs::directory_iterator(folder), {})) {
    const std::string records = read_file(path);
    size_t at = 0;
    const auto take = [&](size_t size) {
      const std::string bytes = records.substr(at, size);
      EXPECT_EQ(records.substr(at + size, 4), packed({masked_crc32c(bytes)}, 4));
      at += size + 4;
      return bytes;
    };
    while (at < records.size()) {
      const bool is_first = at == 0;
      uint64_t size = 0;
      std::memcpy(&size, take(sizeof size).data(), sizeof size);
      proto::BoardEvent event;
      EXPECT_TRUE(event.ParseFromString(take(size)));
      EXPECT_EQ(event.file_version(), is_first ? "brain.Event:2" : "");
      for (const proto::BoardScalar& scalar : event.summary().value()) {
        if (scalar.tag() == tag) scalars.emplace_back(event.step(), scalar.simple_value());
      }
    }
  }
  return scalars;
}

TEST(TensorBoard, HasEachStepOnceAfterLostStepsAndACutRecord) {
  ASSERT_EQ(masked_crc32c("123456789"), std::rotr(0xe3069283U, 15) + 0xa282ead8) << "CRC-32C's check value";
  const Workbench bench;
  const Words keys{"train.steps=8", "checkpoint.every=3", "log.diagnostics_every=4"};
  const fs::path folder = bench.scratch() / "run/tensorboard";
  bench.train("run", {}, keys + Words{"run.stop_after=4"});
  bench.train("run", {}, keys + Words{"run.stop_after=5"});
  for (const char* lost : {"4", "5"}) fs::remove_all(bench.scratch() / "run/checkpoints/step-0000000" + lost);
  for (const auto& file : fs::directory_iterator(folder)) fs::resize_file(file, fs::file_size(file) - 3);
  bench.train("run", {}, keys);

  for (const std::string tag : {"loss", "val_loss", "grad_norm", "lr", "log_z"}) {
    Scalars wanted;
    for (const nlohmann::json& row : bench.metrics("run")) {
      if (row.contains(tag)) wanted.emplace_back(row.at("step"), row.at(tag));
    }
    EXPECT_THAT(wanted, Not(testing::IsEmpty()));
    EXPECT_EQ(scalars_in(folder, tag), wanted) << tag;
  }
  EXPECT_EQ(scalars_in(folder, "by_layer_update_norm/layers.2").size(), 2);
}

}  // namespace
}  // namespace kerf::test

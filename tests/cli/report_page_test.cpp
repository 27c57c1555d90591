#include <cmath>
#include <fstream>

#include "coordinator/report/history.h"
#include "tests/support/runs.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;
using testing::Not;

int64_t occurrences(const std::string& text, const std::string& part) {
  int64_t count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

// From the first `begin` up to the `end` after it.
std::string stretch(const std::string& text, const std::string& begin, const std::string& end) {
  const size_t first = text.find(begin);
  return first == std::string::npos ? "" : text.substr(first, text.find(end, first) - first);
}

class ReportPage : public testing::Test {
 protected:
  const Workbench bench;
  const std::string page = bench.scratch() / "page.html";

  void SetUp() override {
    if (Process({"sh", "-c", "command -v chromium"}).wait().status != 0)
      GTEST_SKIP() << "there is no chromium";
  }

  Outcome report(const Words& names, const std::string& out) const {
    Words arguments{"report", "--out", out};
    for (const std::string& name : names) arguments.push_back(bench.scratch() / name);
    return run_kerf(1, arguments);
  }

  // What the page has made of itself in Chromium, which can resolve no host.
  std::string drawn(const Words& names, const std::string& view = "") const {
    const Outcome written = report(names, page);
    EXPECT_EQ(written.status, 0) << written.err;
    const std::string home = bench.scratch() / "browser";
    const Outcome shown =
        Process({"env", "HOME=" + home, "chromium", "--headless", "--no-sandbox", "--disable-gpu",
                 "--disable-dev-shm-usage", "--disable-background-networking", "--disable-component-update",
                 "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND", "--user-data-dir=" + home,
                 "--enable-logging=stderr", "--dump-dom", "file://" + page + view})
            .wait();
    EXPECT_EQ(shown.status, 0) << shown.err;
    EXPECT_THAT(shown.err, Not(HasSubstr(":CONSOLE")));
    const std::string body = stretch(shown.out, "<body><main>", "</main>");
    EXPECT_THAT(body, Not(testing::ContainsRegex("NaN|Infinity|undefined")));
    return body;
  }
};

TEST_F(ReportPage, ShowsEachRoutersLoadAndFlagsACollapse) {
  bench.train("dense");
  bench.train("sparse", {.data = 2, .expert = 2}, from_family("deepseek_v3-collapsed"));
  EXPECT_THAT(drawn({"dense"}), Not(HasSubstr("expert_load")));
  EXPECT_THAT(drawn({"sparse", "dense"}),
              testing::AllOf(HasSubstr("<figure id=\"expert_load"), HasSubstr("<figure id=\"unused_experts"),
                             HasSubstr("collapsed")));
}

TEST_F(ReportPage, OverlaysRunsAndShowsTheirRanksAndHowTheirConfigsDiffer) {
  bench.train("base");
  bench.train("cut", {2, 2, 1},
              {"optimizer.lr=0.03", "log.diagnostics_every=1", "parallel.schedule=zero_bubble"});
  const std::string body = drawn({"base", "cut"});
  for (const std::string chart : {"loss", "val_loss", "grad_norm", "lr", "tokens_per_second", "log_z"}) {
    const std::string figure = stretch(body, "<figure id=\"" + chart, "</figure>");
    EXPECT_EQ(occurrences(figure, "class=\"means\" d=\"M"), chart == "log_z" ? 1 : 2) << chart;
  }
  EXPECT_THAT(
      body, HasSubstr(fmt::format("<td>{:.5g}</td>", bench.metrics("cut").back().at("loss").get<double>())));
  const std::string differences = stretch(body, "class=\"differences\"", "</table>");
  EXPECT_THAT(differences, HasSubstr("<td>optimizer.lr</td><td>0.02</td><td>0.03</td>"));
  EXPECT_THAT(differences, Not(HasSubstr("train.steps")));

  const std::string cut = body.substr(body.rfind("<section>"));
  EXPECT_THAT(stretch(cut, "class=\"map\"", "</table>"),
              testing::ContainsRegex("heads 3–5.*embedding.*rank 1.*head.*rank 3"));
  EXPECT_EQ(occurrences(stretch(cut, "class=\"ranks\"", "</svg>"), ", compute: "), 4);
  EXPECT_EQ(occurrences(stretch(cut, "class=\"timeline\"", "</svg>"), "z"), 2 * 3 * 4)
      << "ranks x passes x micro-batches";
}

TEST_F(ReportPage, PlotsAgainstTokensOrTimeAndSmooths) {
  std::string rows;
  for (int step = 1; step <= 3; ++step) {
    rows += fmt::format(R"({{"step":{},"loss":{},"step_seconds":600,"tokens":{}}})"
                        "\n",
                        step, step == 2 ? 0 : 6, step * step * 10'000);
  }
  bench.scratch().write("run/metrics.jsonl", rows);
  const auto loss_of = [&](const std::string& view) {
    return stretch(drawn({"run"}, view), "<figure id=\"loss", "</figure>");
  };
  // The plot spans 56 to 544 across, and 216 to 12 upwards.
  EXPECT_THAT(loss_of("#axis=tokens"),
              testing::AllOf(HasSubstr(">80k<"), HasSubstr("M110.2 12.0L272.9 216.0L544.0 12.0")));
  EXPECT_THAT(loss_of("#axis=time&smoothing=0.5"),
              testing::AllOf(HasSubstr(">20 min<"), HasSubstr("M218.7 12.0L381.3 148.0L544.0 70.3")));
}

TEST_F(ReportPage, KeepsNamesAsText) {
  const std::string name = "<script>document.write('&')</script><!--<img src=x onerror=\"f()\">{data}\xff";
  const std::string data = write_tokens(bench.scratch() / "<b>bold", random_ids(500, 53));
  bench.train("plain");
  bench.train("odd", {}, {"data.train=" + data});
  make_folder(fs::path(bench.scratch() / name).parent_path());
  fs::rename(bench.scratch() / "odd", bench.scratch() / name);
  const std::string body = drawn({"plain", name});
  EXPECT_THAT(body, HasSubstr("&lt;/script&gt;&lt;!--&lt;img src=x onerror=\"f()\"&gt;{data}\\xff"));
  EXPECT_THAT(stretch(body, "class=\"differences\"", "</table>"), HasSubstr("&lt;b&gt;bold"));
  EXPECT_THAT(body, Not(testing::ContainsRegex("<script|<img|<b>")));
}

TEST_F(ReportPage, StaysLightAtAMillionStepsAndKeepsASingleSpike) {
  make_folder(bench.scratch() / "long");
  const std::string metrics = bench.scratch() / "long/metrics.jsonl";
  {
    std::ofstream rows(metrics);
    for (int step = 1; step <= 1'000'000; ++step) {
      rows << R"({"step":)" << step
           << (step == 654'321 ? R"(,"loss":99,"spike":true)"
               : step == 7     ? R"(,"loss":null)"
                               : R"(,"loss":2)")
           << "}\n";
    }
    rows << R"({"step":1000001,"lo)";  // as a live run may leave it
  }
  const std::string body = drawn({"long"});
  EXPECT_LT(fs::file_size(page), 200'000);
  EXPECT_THAT(body, HasSubstr("1,000,000<small>spike: 1</small><small>not finite: 1</small>"));
  EXPECT_THAT(stretch(body, "<figure id=\"loss", "</figure>"), HasSubstr(">80</text>"))
      << "the axis reaches it";
  EXPECT_THAT(body, Not(HasSubstr("left out of metrics.jsonl")));
}

TEST_F(ReportPage, ShowsALiveRunStoredOnesAndWhatIsLeftOfADamagedOne) {
  Process job(Words{KERF_BINARY} + bench.arguments("live", layout_keys({}) + Words{"train.steps=9999999"}));
  await_output(job, "saved ");
  bench.train("damaged");
  for (const char* file : {"plan.json", "accounts.json"})
    bench.scratch().write(std::string("damaged/") + file, "[");
  bench.scratch().write("damaged/metrics.jsonl",
                        "\xff\n" + read_file(bench.scratch() / "damaged/metrics.jsonl"));
  bench.scratch().write("unstarted/metrics.jsonl", "");
  fs::create_directory_symlink(KERF_SOURCE_DIR "/tests/fixtures/stored_runs/version-2",
                               bench.scratch() / "old");
  const std::string body = drawn({"live", "damaged", "unstarted", "old"});
  EXPECT_EQ(occurrences(stretch(body, "<figure id=\"loss", "</figure>"), "class=\"means\""), 3);
  EXPECT_THAT(body, HasSubstr(" of 9,999,999"));
  for (const char* note : {"plan.json was left out", "accounts.json was left out", "out of order: 1 line"})
    EXPECT_THAT(body, HasSubstr(note));
  EXPECT_EQ(occurrences(body, "class=\"map\""), 3);
}

TEST_F(ReportPage, IsRefusedForWhatIsNoRunAndNeverReplacesARunsFile) {
  bench.train("run");
  expect_one_error(report({"absent"}, page), 2, "cannot open the run folder");
  expect_one_error(report({"run/checkpoints/step-00000003"}, page), 2, "is a checkpoint");
  expect_one_error(report({"run"}, bench.scratch() / "run/metrics.jsonl"), 2, "must end in .html");
  expect_one_error(report({"run"}, bench.scratch() / "absent/page.html"), 2, "cannot write");
  EXPECT_FALSE(fs::exists(page));
  EXPECT_EQ(report({"run"}, bench.scratch() / "run/report.html").status, 0);
}

TEST(Curve, KeepsTheMeanAndTheExtremesInFewBins) {
  Curve curve;
  for (int step = 1; step <= 10'001; ++step) curve.add(step, step == 5000 ? std::nan("") : step);
  EXPECT_LE(curve.bins().size(), Curve::kMostBins);
  int64_t next = 1;
  for (const Curve::Bin& bin : curve.bins()) {
    EXPECT_EQ(bin.first, std::exchange(next, bin.last + 1));
    EXPECT_EQ(bin.low, bin.first == 5000 ? 5001 : bin.first);
    EXPECT_EQ(bin.high, bin.last);
    EXPECT_NEAR(bin.mean, (bin.low + bin.high) / 2, 1e-9);
  }
  EXPECT_EQ(next, 10'002);
}

}  // namespace
}  // namespace kerf::test

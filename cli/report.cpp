#include "cli/commands.h"
#include "coordinator/report/page.h"
#include "core/error.h"
#include "core/input_limits.h"
#include "core/units.h"

namespace kerf {
namespace {

class ReportCommand final : public Command {
 public:
  Usage usage() override {
    return {"report",
            "Write one HTML page of plots for a run, or to compare several",
            {{"RUN", &runs_, "Run folders, live or finished", Flag::Need::required},
             {"--out", &out_, "The .html file to write", Flag::Need::required}},
            "kerf report runs/base runs/wide --out report.html"};
  }

  void run(const World& /*world*/) const override {
    const std::vector<RunFolder> folders = find_runs(runs_);
    check_page_path(out_, folders);
    const std::vector<ReportedRun> runs = read_runs(folders);
    int64_t steps = 0;
    for (const ReportedRun& run : runs) {
      steps += run.history.steps;
      for (const std::string& note : run.stored.notes)
        fmt::print(stderr, "note    {}: {}\n", printable(run.name), printable(note));
    }
    const std::string page = report_page(runs, KERF_VERSION);
    write_atomically(out_, page);
    fmt::print("wrote {} ({}): {} of {}\n", printable(out_), format_bytes(std::ssize(page)),
               counted(steps, "step"), counted(std::ssize(runs), "run"));
  }

 private:
  std::vector<std::string> runs_;
  std::string out_;
};

}  // namespace

std::unique_ptr<Command> report_command() {
  return std::make_unique<ReportCommand>();
}

}  // namespace kerf

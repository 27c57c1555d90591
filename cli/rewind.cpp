#include <charconv>

#include "cli/commands.h"
#include "coordinator/resume/data_cursors.h"
#include "coordinator/resume/folder_care.h"
#include "coordinator/resume/rewinds.h"
#include "coordinator/resume/run_lock.h"
#include "coordinator/watch/log.h"

namespace kerf {
namespace {

// FIRST-LAST, or one step.
Range parse_steps(std::string_view text) {
  const auto number = [](std::string_view digits) {
    int step = 0;
    const auto [end, failure] = std::from_chars(digits.data(), digits.data() + digits.size(), step);
    return failure == std::errc{} && end == digits.data() + digits.size() ? step : 0;
  };
  const size_t dash = text.find('-');
  const int first = number(text.substr(0, dash));
  const int last = dash == std::string_view::npos ? first : number(text.substr(dash + 1));
  if (first < 1 || last < first || last > kMostSteps)
    throw InputError("--skip {} is not a step or a range of steps, such as 1200-1250", text);
  return {first, last + 1};
}

class RewindCommand final : public Command {
 public:
  Usage usage() override {
    return {"rewind",
            "Go back to an earlier checkpoint, and leave out the samples of some steps",
            {{"RUN", &run_, "A run folder", Flag::Need::required},
             {"--to", &to_, "The step of the checkpoint to go on from", Flag::Need::required},
             {"--skip", &skip_, "FIRST-LAST: the steps whose samples are never to be trained on"}},
            "kerf rewind runs/tiny --to 1100 --skip 1180-1250"};
  }

  void run(const World& /*world*/) const override {
    const std::optional<Range> skipped = skip_ ? std::optional(parse_steps(*skip_)) : std::nullopt;
    const RunFolder folder(run_);
    if (!fs::is_directory(folder.checkpoints())) throw InputError("{} is not a run folder", run_);
    refuse_others_folder(folder, folder.config());
    const RunLock lock(folder.root());
    const Log log(folder.log());
    if (const auto& note = lock.note()) log.write("note    " + *note);
    for (const std::string& line : rewind_run(folder, to_, skipped)) log.write("rewind  " + line);
  }

 private:
  std::string run_;
  int to_ = 0;
  std::optional<std::string> skip_;
};

}  // namespace

std::unique_ptr<Command> rewind_command() {
  return std::make_unique<RewindCommand>();
}

}  // namespace kerf

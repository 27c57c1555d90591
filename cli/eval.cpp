#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdio>

#include "cli/commands.h"
#include "cli/exchange.h"
#include "coordinator/display/overview.h"
#include "coordinator/setup/eval_setup.h"
#include "proto/json.h"
#include "worker/loops/evaluate.h"

namespace kerf {
namespace {

class EvalCommand final : public Command {
 public:
  Usage usage() override {
    const std::vector<std::string> keys = eval_keys();
    return {
        "eval",
        "Measure a model's loss on some data",
        {model_argument(model_),
         overrides_argument(overrides_, fmt::format("As section.key=value: {}", fmt::join(keys, ", ")), keys),
         {"--data", &data_, "Text, records, examples, a token file, or a folder of these",
          Flag::Need::required},
         {"--seq-len", &seq_len_, "The tokens in a sample", Flag::Need::required},
         {"--json", &json_, "Print one JSON object, and nothing else"}},
        "mpirun -np 2 --bind-to none kerf eval runs/tiny --data held-out.txt --seq-len 128 "
        "parallel.tensor=2"};
  }

  void run(const World& world) const override {
    proto::Config asked;
    world.together([&] {
      if (world.rank() == 0) asked = eval_config(model_, data_, seq_len_, overrides_);
    });
    world.watch_for_hangs(asked.run().hang_timeout());
    const proto::Cluster cluster = gather_cluster(world, asked);
    EvalSetup setup;
    world.together([&] {
      if (world.rank() != 0) return;
      setup = set_up_eval(asked, cluster);
      announce(setup);
    });
    const proto::EvalReport report = evaluate(broadcast(world, setup.job), world);
    if (world.rank() == 0) print(report);
  }

 private:
  void announce(const EvalSetup& setup) const {
    for (const std::string& note : setup.notes) fmt::print(stderr, "kerf: note: {}\n", note);
    if (json_) return;
    fmt::print("model   {}\ndevice  {}\n{}\n", setup.job.weights_from(), setup.device,
               describe_layout(setup.job.plan()));
    std::fflush(stdout);
  }

  void print(const proto::EvalReport& report) const {
    if (json_) return fmt::print("{}\n", proto::to_json(report));
    fmt::print("result  loss {:.6f}  perplexity {:.4f}  tokens {}\n", report.loss(), report.perplexity(),
               report.tokens());
  }

  std::string model_;
  std::vector<std::string> overrides_;
  std::string data_;
  int seq_len_ = 0;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> eval_command() {
  return std::make_unique<EvalCommand>();
}

}  // namespace kerf

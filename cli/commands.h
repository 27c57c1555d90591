#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "coordinator/config/keys.h"
#include "parallel/mpi/world.h"

// Commands describe their flags as data, so that only main.cpp compiles CLI11.
namespace kerf {

struct Flag {
  // `repeated`: a list, of which the flag gives one entry each time, taken exactly as it is typed.
  enum class Need : uint8_t { optional, required, repeated };

  std::string name;  // --name, or NAME for a positional argument
  // Where the value goes; what is there already is the default. A bool takes no value.
  std::variant<bool*, int*, int64_t*, double*, std::string*, std::optional<int>*, std::optional<std::string>*,
               std::vector<std::string>*>
      value;
  std::string help;
  Need need = Need::optional;
  std::vector<std::string> choices;  // empty: anything
  // What a shell offers, where that is not the choices.
  std::function<std::vector<std::string>()> suggest;
};

struct Usage {
  std::string name;
  std::string summary;
  std::vector<Flag> flags;
  std::string example;  // one command line
};

// Thrown by every rank once the run is saved. It is no failure, and the log has said why.
struct StoppedEarly : std::exception {
  static constexpr int kExitStatus = 75;
};

class Command {
 public:
  virtual ~Command() = default;

  // Its flags point into this command.
  virtual Usage usage() = 0;
  virtual void run(const World& world) const = 0;
};

inline Flag model_argument(std::string& model) {
  return {"MODEL", &model, "A run folder, a checkpoint, or a Hugging Face folder or hub name",
          Flag::Need::required};
}

// `keys` are those that the command takes, if not all.
inline Flag overrides_argument(std::vector<std::string>& overrides, std::string help,
                               const std::vector<std::string>& keys = {}) {
  return {.name = "OVERRIDES", .value = &overrides, .help = std::move(help), .suggest = [keys] {
            return possible_overrides(keys);
          }};
}

std::unique_ptr<Command> config_command();
std::unique_ptr<Command> train_command();
std::unique_ptr<Command> plan_command();
std::unique_ptr<Command> prepare_command();
std::unique_ptr<Command> tokenizer_command();
std::unique_ptr<Command> eval_command();
std::unique_ptr<Command> generate_command();
std::unique_ptr<Command> export_command();
std::unique_ptr<Command> inspect_command();
std::unique_ptr<Command> samples_command();
std::unique_ptr<Command> rewind_command();
std::unique_ptr<Command> replay_command();
std::unique_ptr<Command> report_command();

}  // namespace kerf

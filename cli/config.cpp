#include <fmt/core.h>

#include "cli/commands.h"
#include "coordinator/config/reference.h"

namespace kerf {
namespace {

std::vector<std::string> config_key_names() {
  std::vector<std::string> names;
  for (const ConfigKey& key : config_keys()) names.push_back(key.name);
  return names;
}

class ConfigCommand final : public Command {
 public:
  Usage usage() override {
    return {"config",
            "Print the reference of the config's keys",
            {{.name = "KEY",
              .value = &key_,
              .help = "A section, a key, or a key's last part. Default: all of them",
              .suggest = config_key_names},
             {"--markdown", &markdown_, "Print tables, as docs/config-keys.md has them"}},
            "kerf config optimizer.schedule"};
  }

  void run(const World& /*world*/) const override {
    const std::vector<ConfigKey> keys = look_up_keys(key_);
    fmt::print("{}", markdown_ ? reference_as_markdown(keys) : reference_as_text(keys));
  }

 private:
  std::string key_;
  bool markdown_ = false;
};

}  // namespace

std::unique_ptr<Command> config_command() {
  return std::make_unique<ConfigCommand>();
}

}  // namespace kerf

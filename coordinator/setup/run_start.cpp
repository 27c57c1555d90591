#include "coordinator/setup/run_start.h"

#include <algorithm>
#include <ranges>

#include "checkpoint/manifest.h"
#include "checkpoint/run_folder.h"
#include "coordinator/resume/branch_point.h"
#include "coordinator/resume/origin.h"
#include "core/checksum.h"
#include "model/lora.h"
#include "proto/json.h"

namespace kerf {

RunStart find_start(const proto::Config& config, std::unique_ptr<StoredModel> (*open)(const fs::path&)) {
  const std::optional<fs::path> own = RunFolder(config.run().dir()).newest_checkpoint();
  refuse_starting_from_itself(config);
  RunStart start{.is_branch = !own && config.run().has_branch_from()};
  if (start.is_branch) start.source = open_branch_point(config.run());
  if (own || start.is_branch) {
    start.checkpoint = own ? *own : start.source->folder();
    const proto::Manifest& stored =
        start.resumed.emplace(own ? read_manifest(*own) : *start.source->manifest());
    hold_against_origin(config, stored, start.is_branch);
    start.origin = origin_of(stored);
    start.tokenizer = {start.checkpoint, stored.tokenizer(), stored.config().data().tokenizer(),
                       stored.config().data().chat_template()};
    // A run that has a checkpoint no longer needs the model that it began with.
    if (config.model().has_from()) start.loaded = without_adapter(stored.model());
  } else if (config.model().has_from()) {
    start.source = open(config.model().from());
    start.loaded = without_adapter(start.source->model());  // which is merged into it
    start.tokenizer = {start.source->folder(), start.source->tokenizer()};
  }
  return start;
}

proto::Config with_inherited_keys(proto::Config config, const RunStart& start) {
  constexpr int kUsualKeep = 3;
  const int kept_before = start.resumed && !start.is_branch ? start.resumed->config().checkpoint().keep() : 0;
  if (!config.checkpoint().has_keep())
    config.mutable_checkpoint()->set_keep(std::max(kUsualKeep, kept_before));
  if (!start.resumed) return config;

  const proto::Config& stored = start.resumed->config();
  if (!config.train().has_exact()) config.mutable_train()->set_exact(stored.train().exact());
  if (config.train().exact() && stored.train().exact() && stored.train().has_instruction_set() &&
      !config.train().has_instruction_set())
    config.mutable_train()->set_instruction_set(stored.train().instruction_set());
  const auto paths = [](const proto::Config& of) {
    return std::views::transform(of.data().train(), &proto::DataSource::path);
  };
  const bool has_new_data = std::ranges::count(config.run().allow_change(), proto::CHANGE_DATA) > 0 &&
                            !std::ranges::equal(paths(config), paths(stored));
  if (!config.data().has_every_file() && !has_new_data)
    config.mutable_data()->set_every_file(stored.data().every_file());
  return config;
}

proto::Origin new_origin(const RunStart& start, const proto::Config& config,
                         const std::string& train_fingerprint) {
  proto::Origin origin = start.origin;
  if (start.is_branch) {
    *origin.mutable_branch() = describe_ancestor(*start.source, config.run().branch_from());
  } else if (start.source) {
    *origin.mutable_model() = describe_ancestor(*start.source, config.model().from());
    if (config.model().lora().has_from())
      *origin.mutable_adapter() = describe_adapter(config.model().lora().from());
    ModelSpec base = without_adapter(config.model());
    base.clear_from();
    base.clear_params();
    base.clear_active_params();
    base.clear_aspect_ratio();
    if (const auto change = architecture_change(without_adapter(start.source->model()), base);
        change && has_adapter(config.model()))
      origin.mutable_model()->set_changed_key(change->key + "=" + change->after);
  }
  origin.set_run_id(
      to_hexadecimal(checksum_of(proto::to_json(origin) + proto::to_json(config) + train_fingerprint)));
  return origin;
}

}  // namespace kerf

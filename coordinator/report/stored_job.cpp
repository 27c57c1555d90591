#include "coordinator/report/stored_job.h"

#include <google/protobuf/util/json_util.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "checkpoint/manifest.h"
#include "coordinator/config/reader.h"
#include "coordinator/planner/cluster_file.h"
#include "coordinator/planner/layout.h"
#include "core/error.h"
#include "core/input_limits.h"
#include "model/sizing.h"
#include "model/slices.h"
#include "model/stage.h"

namespace kerf {
namespace {

constexpr int64_t kStoredJsonLimit = int64_t{256} << 20;
constexpr double kMostShownRanks = 1 << 20;

std::string read_stored_json(const fs::path& path) {
  std::string text = read_file_under(path, kStoredJsonLimit, "a run's JSON file");
  check_json_nesting(text);
  return text;
}

template <class Message>
Message parse_message(const std::string& json) {
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  Message message;
  if (!google::protobuf::util::JsonStringToMessage(json, &message, options).ok())
    throw InputError("it is not what kerf writes there");
  return message;
}

// What a launch or a save recorded. Only a checkpoint has the units.
struct Record {
  proto::Config config;
  std::vector<int> stage_units;
};

// The plan of a run whose plan.json is lost or damaged.
proto::Plan plan_from(const Record& record, const ModelSpec& model) {
  proto::Plan plan;
  Layout::of(record.config.parallel()).write_to(plan);
  const std::vector<int> whole{static_cast<int>(all_units(model).end)};
  int first = 0;
  for (const int units : record.stage_units.empty() ? whole : record.stage_units) {
    if (units < 1 || units > whole.front() - first) break;
    proto::Stage& stage = *plan.add_stages();
    stage.set_first_unit(std::exchange(first, first + units));
    stage.set_units(units);
  }
  return plan;
}

bool plan_fits(const proto::Plan& plan, const proto::ParallelConfig& parallel, const ModelSpec& model) {
  int64_t end = 0;
  for (const proto::Stage& stage : plan.stages()) {
    if (stage.first_unit() != end || stage.units() < 1) return false;
    end += stage.units();
  }
  const Mesh mesh = Layout::of(parallel).mesh;
  return end == all_units(model).end && plan.context() == mesh.context &&
         plan.tensor() == parallel.tensor() && plan.pipeline() == parallel.pipeline() &&
         plan.data() == parallel.data() && plan.micro_batch() == parallel.micro_batch() &&
         plan.stages_size() == int64_t{parallel.pipeline()} * parallel.chunks() &&
         1.0 * plan.tensor() * plan.pipeline() * plan.data() * plan.context() <= kMostShownRanks &&
         mesh.copies() % mesh.expert == 0 && mesh.expert <= std::max(1, model.experts()) &&
         mesh.weight_shards > 0 && mesh.copies() % mesh.weight_shards == 0 &&
         !slicing_obstacle(model, plan.tensor());
}

// None unless the config is filled in, and is the one that the plan was made for.
std::optional<proto::Job> job_from(const Record& record, const std::optional<proto::Plan>& plan) {
  ModelSpec model = record.config.model();
  if (!is_pinned(record.config.parallel()) || !model.has_vocab() || !model.has_max_positions())
    return std::nullopt;
  model.clear_from();
  model.clear_params();
  model.clear_active_params();
  model.clear_aspect_ratio();
  proto::Job job;
  *job.mutable_config() = record.config;
  proto::ParallelConfig& parallel = *job.mutable_config()->mutable_parallel();
  if (!parallel.has_chunks()) parallel.set_chunks(1);
  *job.mutable_model() = size_model(model);
  *job.mutable_plan() = plan ? *plan : plan_from(record, job.model());
  if (!plan_fits(job.plan(), parallel, job.model())) return std::nullopt;
  Layout::of(parallel).write_to(*job.mutable_plan());  // whatever else a damaged plan.json says
  job.mutable_plan()->set_parameters(count_parameters(job.model()));
  return job;
}

class JobReader {
 public:
  explicit JobReader(const RunFolder& run) : run_(run) {
    try_reading(run.plan(), [&] { plan_ = parse_message<proto::Plan>(read_stored_json(run.plan())); });
    for (const fs::path& source : config_sources()) {
      if (!result_.job.has_plan()) try_reading(source, [&] { take_config(source); });
    }
    if (!result_.job.has_plan())
      result_.notes.emplace_back("the layout is not shown, as no config and plan that agree were found");
    // One that is there may be an earlier launch's.
    if (result_.job.plan().measured()) try_reading(run.cluster(), [&] { take_cluster(); });
    try_reading(run.accounts(), [&] { take_accounts(); });
  }

  StoredJob result() && { return std::move(result_); }

 private:
  template <class Read>
  void try_reading(const fs::path& path, Read read) {
    if (std::error_code absent; !fs::exists(path, absent)) return;
    try {
      if (!fs::is_regular_file(path)) throw InputError("it is not a file");
      read();
    } catch (const std::exception& fault) {
      result_.notes.push_back(
          fmt::format("{} was left out: {}", path.lexically_relative(run_.root()).string(), fault.what()));
    }
  }

  // The later one first: config.yaml may be the user's own file, without the defaults and overrides.
  std::vector<fs::path> config_sources() const {
    const std::optional<fs::path> checkpoint = run_.newest_checkpoint();
    if (!checkpoint) return {run_.config()};
    const fs::path manifest = manifest_path(*checkpoint);
    std::error_code absent;  // gives the earliest time
    if (fs::last_write_time(manifest, absent) < fs::last_write_time(run_.config(), absent))
      return {run_.config(), manifest};
    return {manifest, run_.config()};
  }

  void take_config(const fs::path& source) {
    Record record;
    if (source == run_.config()) {
      record.config = read_config(source, {});
    } else {
      const proto::Manifest manifest = read_manifest_alone(source.parent_path());
      record = {manifest.config(), {manifest.stage_units().begin(), manifest.stage_units().end()}};
    }
    if (!result_.job.has_config()) *result_.job.mutable_config() = record.config;
    if (std::optional<proto::Job> job = job_from(record, plan_)) result_.job = *std::move(job);
  }

  void take_cluster() {
    proto::Cluster cluster = open_cluster(run_.cluster().string(), result_.job.config().train().dtype());
    if (cluster.ranks_size() == mesh_of(result_.job.plan()).size()) result_.cluster = std::move(cluster);
  }

  void take_accounts() {
    const auto file = nlohmann::json::parse(read_stored_json(run_.accounts()), nullptr, false);
    if (!file.contains("ranks") || !file.contains("steps") || !file["steps"].is_number_unsigned())
      throw InputError("it is not what kerf writes there");
    std::vector<proto::Account> accounts;
    for (const auto& rank : file["ranks"]) accounts.push_back(parse_message<proto::Account>(rank.dump()));
    result_.accounts = std::move(accounts);
    result_.accounted_steps = file["steps"];
  }

  const RunFolder& run_;
  std::optional<proto::Plan> plan_;
  StoredJob result_;
};

}  // namespace

StoredJob read_stored_job(const RunFolder& run) {
  return JobReader(run).result();
}

}  // namespace kerf

#include "coordinator/resume/origin.h"

#include <algorithm>
#include <set>

#include "checkpoint/manifest.h"
#include "checkpoint/peft_folder.h"
#include "coordinator/resume/branch_point.h"
#include "core/checksum.h"
#include "core/error.h"
#include "core/hub_cache.h"
#include "model/stage.h"

namespace kerf {
namespace {

// The first, middle and last rows of each tensor. Training changes them all.
std::string sample_weights(StoredModel& model) {
  constexpr int64_t kValuesAPlace = 1 << 13;
  std::vector<uint64_t> sums;
  std::vector<float> values;
  for (const LogicalTensor& tensor : logical_tensors(model.model())) {
    const Slice whole = tensor.whole();
    const int64_t rows = std::min(whole.rows.size(), ceil_div(kValuesAPlace, whole.cols.size()));
    for (const int64_t first :
         std::set<int64_t>{0, (whole.rows.size() - rows) / 2, whole.rows.size() - rows}) {
      const Slice slice = tensor.rows({first, first + rows});
      values.resize(slice.size());
      model.read(State::weight, {tensor, slice}, values);
      sums.push_back(checksum_of(values));
    }
  }
  return to_hexadecimal(checksum_of(sums));
}

std::optional<proto::Ancestor> ancestor_if_readable(const fs::path& path) try {
  return describe_ancestor(*open_model(path), path);
} catch (const InputError&) {
  return std::nullopt;
}

bool is_same_path(const fs::path& one, const fs::path& other) {
  std::error_code unseen;
  return fs::weakly_canonical(fs::absolute(one) / "", unseen) / "" ==
         fs::weakly_canonical(fs::absolute(other) / "", unseen) / "";
}

// `named` is the path by which the latest launch knew it.
bool is_still(const std::string& path, const std::string& named, const proto::Ancestor& known) {
  const bool has_same_name = !named.empty() && is_same_path(path, named);
  if (!known.has_weights()) {  // a checkpoint from before format 3 knows only the path
    if (has_same_name || named.empty()) return has_same_name;
    const std::optional<proto::Ancestor> there = ancestor_if_readable(named);
    const std::string weights = describe_ancestor(*open_model(path), path).weights();
    return !there || there->weights() == weights;
  }
  const std::optional<proto::Ancestor> now =
      has_same_name ? ancestor_if_readable(path) : describe_ancestor(*open_model(path), path);
  if (!now || now->weights() == known.weights()) return true;
  if (!known.has_step() || !now->has_step() || fs::exists(manifest_path(path))) return false;
  // A run's folder stands for its newest checkpoint, and that run may have gone on.
  if (!known.run_id().empty() || !now->run_id().empty()) return now->run_id() == known.run_id();
  if (const auto then = ancestor_if_readable(RunFolder(path).checkpoint(known.step())))
    return then->weights() == known.weights();
  return has_same_name || !fs::exists(named);
}

}  // namespace

void refuse_starting_from_itself(const proto::Config& config) {
  const auto is_own = [&](const std::string& path) {
    std::error_code absent;
    const fs::path parent = fs::canonical(path, absent).parent_path();
    const RunFolder run(config.run().dir());
    return fs::equivalent(run_holding(path).value_or(RunFolder(path)).root(), run.root(), absent) ||
           fs::equivalent(parent, run.aside(), absent);
  };
  if (config.run().has_branch_from() && is_own(config.run().branch_from())) {
    throw InputError(
        "run.branch_from={} belongs to run.dir={}; give the branch a new run.dir, or go back with kerf "
        "rewind",
        config.run().branch_from(), config.run().dir());
  }
  if (config.model().has_from() && is_own(config.model().from())) {
    throw InputError(
        "model.from={} belongs to run.dir={}; to start from it, give a new run.dir, and to resume, give the "
        "model's keys as the run began with them",
        config.model().from(), config.run().dir());
  }
}

proto::Ancestor describe_ancestor(StoredModel& model, const std::string& path) {
  proto::Ancestor ancestor;
  ancestor.set_path(path);
  ancestor.set_weights(sample_weights(model));
  if (model.is_multimodal()) ancestor.set_is_multimodal(true);
  if (const proto::Manifest* manifest = model.manifest()) {
    ancestor.set_step(manifest->progress().step());
    ancestor.set_run_id(manifest->origin().run_id());
  }
  return ancestor;
}

proto::Ancestor describe_adapter(const std::string& path) {
  const File file(locate(path) / kPeftWeightsName, File::Mode::read);
  proto::Ancestor ancestor;
  ancestor.set_path(path);
  ancestor.set_weights(to_hexadecimal(checksum_in_file(file, {{0, file.size()}})));
  return ancestor;
}

proto::Origin origin_of(const proto::Manifest& stored) {
  proto::Origin origin = stored.origin();
  if (!origin.has_model() && stored.config().model().has_from()) {
    if (const auto base = ancestor_if_readable(stored.config().model().from()))
      *origin.mutable_model() = *base;
  }
  return origin;
}

void hold_against_origin(const proto::Config& config, const proto::Manifest& stored, bool is_branch) {
  const proto::Origin& origin = stored.origin();
  const std::string began_with =
      stored.config().model().has_from() ? stored.config().model().from() : origin.model().path();
  const auto refuse = [&](const std::string& asked, const std::string& began, const char* key) {
    throw InputError(
        "{}, but {} began {}; for a new start, give a new run.dir{}, and to go on, give {} as it was", asked,
        is_branch ? config.run().branch_from() : config.run().dir(), began,
        is_branch ? " and no run.branch_from" : "", key);
  };
  const auto from = [](const std::string& path, const std::string& asked,
                       const char* otherwise) -> std::string {
    if (path.empty()) return otherwise;
    return is_same_path(path, asked) ? "from other weights, which were there then" : "from " + path;
  };

  if (const std::string& path = config.model().from(); config.model().has_from()) {
    if (!is_still(path, began_with, origin.model()))
      refuse("model.from=" + path, from(began_with, path, "with new weights"), "model.from");
  } else if (!is_branch && origin.has_model() && stored.config().model().has_from()) {
    refuse("model.from is not set", "from " + began_with, "model.from");
  }
  if (const std::string& path = config.model().lora().from(); config.model().lora().has_from()) {
    const std::string& named = stored.config().model().lora().from();
    const bool is_gone = is_same_path(path, named) && !fs::exists(locate(path) / kPeftWeightsName);
    if (!origin.has_adapter() || (!is_gone && describe_adapter(path).weights() != origin.adapter().weights()))
      refuse("model.lora.from=" + path, from(origin.adapter().path(), path, "from no adapter"),
             "model.lora.from");
  }
  if (const std::string& path = config.run().branch_from(); config.run().has_branch_from() && !is_branch) {
    const std::string source = stored.config().run().has_branch_from() ? stored.config().run().branch_from()
                                                                       : origin.branch().path();
    if (!is_still(path, source, origin.branch()))
      refuse("run.branch_from=" + path, from(source, path, "as no branch"), "run.branch_from");
  }
}

}  // namespace kerf

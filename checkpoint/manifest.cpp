#include "checkpoint/manifest.h"

#include <google/protobuf/util/json_util.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>

#include "checkpoint/damage.h"
#include "checkpoint/removal.h"
#include "checkpoint/run_folder.h"
#include "checkpoint/shard_runs.h"
#include "checkpoint/tensor_index.h"
#include "checkpoint/tokenizer_files.h"
#include "core/checksum.h"
#include "core/input_limits.h"
#include "model/lora.h"
#include "model/sizing.h"
#include "model/stage.h"
#include "proto/fields.h"
#include "proto/json.h"

namespace kerf {
namespace {

constexpr int64_t kManifestLimit = int64_t{2} << 30;  // protobuf parses no more

// Format 2 has a checksum for each dataset, where later ones have one for each file.
bool has_checksums(const proto::Shard& run, int states, int rank_files) {
  if (rank_files == 0) return run.count() == 1 && run.checksums_size() == states;
  return run.checksums().empty() && run.rank() + int64_t{run.count() - 1} * run.rank_step() < rank_files;
}

bool is_well_formed(const proto::Shard& run, const LogicalTensor& tensor) {
  if (run.rank() < 0 || run.count() < 1 || (run.count() > 1 && run.rank_step() < 1) ||
      run.offset_size() != std::ssize(tensor.shape) || run.shape_size() != run.offset_size()) {
    return false;
  }
  for (int axis = 0; axis < run.shape_size(); ++axis) {
    const Range sizes{0, tensor.shape[axis] + 1};
    if (!sizes.contains(run.offset(axis)) || !sizes.contains(run.shape(axis))) return false;
  }
  return run.shape(0) <= tensor.shape[0] / run.count();
}

std::vector<LogicalTensor> trained_tensors(const ModelSpec& model) {
  std::vector<LogicalTensor> tensors = logical_tensors(model);
  std::erase_if(tensors, [](const LogicalTensor& tensor) { return tensor.update == UpdateRule::frozen; });
  return tensors;
}

// Throws an InputError unless the shards hold exactly the model's trained tensors.
void check_tensors(const proto::Manifest& manifest) {
  std::map<std::string, const proto::StoredTensor*> stored;
  for (const proto::StoredTensor& tensor : manifest.tensors()) stored[tensor.name()] = &tensor;
  const std::vector<LogicalTensor> expected = trained_tensors(manifest.model());
  for (const LogicalTensor& tensor : expected) {
    const auto found = stored.find(tensor.name);
    if (found == stored.end() || !std::ranges::equal(found->second->shape(), tensor.shape)) {
      throw InputError("{} is missing, or has the wrong shape", tensor.name);
    }
    const int states = found->second->states();
    if (states < 1 || states > std::ssize(kAllStates))
      throw InputError("{} has {} states", tensor.name, states);
    std::vector<Slice> slices;
    for (const proto::Shard& run : found->second->shards()) {
      const bool is_sound =
          is_well_formed(run, tensor) && has_checksums(run, states, manifest.rank_checksums_size());
      slices.push_back(is_sound ? extent_of(run) : Slice{});
    }
    if (!covers_once(tensor.whole(), slices)) {
      throw InputError("the shards of {} do not hold each of its elements once", tensor.name);
    }
  }
  if (manifest.tensors_size() != std::ssize(expected))
    throw InputError("it has tensors that its model lacks");
  if (manifest.has_base_checksum() != has_adapter(manifest.model()))
    throw InputError("it has only one of an adapter and a base");
}

// The manifest's checksum is that of its text with these in place of the checksum's own digits.
constexpr std::string_view kBlankChecksum = "0000000000000000";

// No string can hold this, and no deeper key has its indent.
size_t find_checksum_digits(const std::string& text) {
  constexpr std::string_view kKey = "\n \"checksum\": \"";
  const size_t key = text.find(kKey);
  return key == std::string::npos ? key : key + kKey.size();
}

std::string with_checksum(std::string text) {
  const size_t digits = find_checksum_digits(text);
  text.replace(digits, kBlankChecksum.size(), kBlankChecksum);
  return text.replace(digits, kBlankChecksum.size(), to_hexadecimal(checksum_of(text)));
}

nlohmann::json stated_version(const fs::path& path, const std::string& text) {
  try {
    check_json_nesting(text);
  } catch (const InputError& fault) {
    throw DamagedFile(path, fault.what());
  }
  using Event = nlohmann::json::parse_event_t;
  const auto version_only = [](int depth, Event event, const nlohmann::json& parsed) {
    if (event == Event::key) return depth == 1 && parsed == "format_version";
    return event != Event::array_start && depth <= 1;
  };
  const auto json = nlohmann::json::parse(text, version_only, false);
  if (json.is_discarded()) throw DamagedFile(path, "it is cut short, or is not JSON");
  const auto version = json.find("format_version");
  if (version == json.end() || !version->is_number_integer() || *version < 1)
    throw DamagedFile(path, "it is not a kerf manifest");
  return *version;
}

// The version comes first: another format's checksum, or its lack of one, would look like damage.
void check_version_and_checksum(const fs::path& path, const std::string& text) {
  const nlohmann::json version = stated_version(path, text);
  if (version > kCheckpointFormat) {
    throw InputError("{} has format version {}, and this kerf reads up to version {}; use a newer kerf",
                     path.string(), version.dump(), kCheckpointFormat);
  }
  // One flipped bit makes a 1 of a 3, but leaves the checksum that version 1 lacks.
  const bool is_too_old = version < kOldestCheckpointFormat;
  const bool has_checksum = find_checksum_digits(text) != std::string::npos;
  if (has_checksum ? with_checksum(text) != text : !is_too_old)
    throw DamagedFile(path, "it does not match its checksum");
  if (is_too_old) {
    throw InputError(
        "{} has format version {}, and this kerf reads versions {} to {}; export the model with the kerf "
        "that wrote it",
        path.string(), version.dump(), kOldestCheckpointFormat, kCheckpointFormat);
  }
}

void check_progress(const proto::Progress& progress) {
  if (progress.step() < 1 || progress.samples() < 1) throw InputError("it has no progress");
  const auto is_count = [](int64_t count) { return count >= 0; };
  const auto is_range = [](const proto::SkippedSamples& skipped) {
    return skipped.begin() >= 0 && skipped.begin() <= skipped.end();
  };
  if (progress.skipped_steps() < 0 || progress.skipped_steps() > progress.step() ||
      progress.skipped_in_a_row() < 0 || !std::ranges::all_of(progress.skipped_samples(), is_range) ||
      progress.blend_start().sample() < 0 ||
      !std::ranges::all_of(progress.blend_start().consumed(), is_count)) {
    throw InputError("its progress has counts that no run can have");
  }
}

void check_file_names(const proto::Manifest& manifest) {
  for (const proto::StoredFile& listed : manifest.files()) {
    const std::string& name = listed.name();
    if (name.empty() || name.find('/') != std::string::npos || printable(name) != name)
      throw InputError("it lists \"{}\", which is not the name of a file beside it", printable(name));
  }
}

proto::Manifest parse_manifest(const std::string& text) {
  proto::Manifest manifest;
  if (const auto status = google::protobuf::util::JsonStringToMessage(text, &manifest); !status.ok()) {
    throw InputError("{}", printable(std::string(status.message())));
  }
  const ModelSpec& model = manifest.model();
  if (const auto broken = proto::find_broken_rule(model)) throw InputError("model.{}", *broken);
  if (!model.has_vocab() || !model.has_max_positions() ||
      !proto::differences(model, size_model(model)).empty()) {
    throw InputError("its model lacks sizes");
  }
  check_progress(manifest.progress());
  check_file_names(manifest);
  for (proto::StoredTensor& tensor : *manifest.mutable_tensors()) {
    if (!tensor.has_states() && !tensor.shards().empty())
      tensor.set_states(tensor.shards(0).checksums_size());
  }
  check_tensors(manifest);
  if (manifest.format_version() > 2) return manifest;
  upgrade_reading_rules(*manifest.mutable_config(), *manifest.mutable_tokenizer());
  if (manifest.config().train().eval_samples() == 0) {  // which was the default
    manifest.mutable_config()->mutable_train()->clear_eval_samples();
    manifest.set_eval_samples(0);
  }
  return manifest;
}

std::string checksum_of_file(const fs::path& path) {
  const File file(path, File::Mode::read);
  return to_hexadecimal(checksum_in_file(file, {{0, file.size()}}));
}

void list_file(proto::Manifest& manifest, std::string_view name, const std::string& checksum) {
  proto::StoredFile& listed = *manifest.add_files();
  listed.set_name(std::string(name));
  listed.set_checksum(checksum);
}

}  // namespace

std::string shard_name(int rank) {
  return fmt::format("rank-{:05}.h5", rank);
}

std::string dataset_name(State state, const std::string& tensor) {
  constexpr std::array kGroups{"weight", "first_moment", "second_moment"};
  return fmt::format("/{}/{}", kGroups.at(static_cast<size_t>(state)), tensor);
}

void commit_manifest(const fs::path& checkpoint, proto::Manifest manifest) {
  manifest.set_format_version(kCheckpointFormat);
  try {
    check_tensors(manifest);
  } catch (const InputError& fault) {
    throw Error("internal error: {} was not committed: {}", checkpoint.string(), fault.what());
  }
  std::map<std::string, proto::StoredTensor> by_name;
  for (proto::StoredTensor& tensor : *manifest.mutable_tensors()) by_name[tensor.name()].Swap(&tensor);
  manifest.clear_tensors();
  for (const LogicalTensor& tensor : trained_tensors(manifest.model()))
    *manifest.add_tensors() = std::move(by_name.at(tensor.name));

  manifest.clear_files();
  for (const std::string& name : TokenizerFiles::names_in(checkpoint))
    list_file(manifest, name, checksum_of_file(checkpoint / name));
  if (const auto index = make_tensor_index(manifest)) {
    write_atomically(checkpoint / kIndexName, *index);
    list_file(manifest, kIndexName, to_hexadecimal(checksum_of(*index)));
  }
  manifest.set_checksum(std::string(kBlankChecksum));
  sync_path(checkpoint);
  write_atomically(manifest_path(checkpoint), with_checksum(proto::to_json(manifest, 1) + "\n"));
  sync_path(checkpoint / "..");
  unmark_unfinished(checkpoint);
}

void upgrade_reading_rules(proto::Config& config, proto::TokenizerInfo& tokenizer) {
  config.mutable_data()->set_every_file(true);
  tokenizer.set_stands_alone(true);
  if (config.data().has_eod()) tokenizer.set_eod(config.data().eod());
  if (tokenizer.has_fingerprint()) tokenizer.mutable_start();  // kerf made the ids, and added no BOS
}

proto::Manifest read_manifest_alone(const fs::path& checkpoint) {
  const fs::path path = manifest_path(checkpoint);
  if (fs::exists(path)) require_file(path);  // with none at all, it is no checkpoint
  const std::string text = read_file_under(path, kManifestLimit, "a manifest");
  check_version_and_checksum(path, text);
  proto::Manifest manifest;
  try {
    manifest = parse_manifest(text);
  } catch (const InputError& fault) {
    throw InputError("cannot use {}, though it is whole: {}; use the kerf that wrote it, or a newer one",
                     path.string(), fault.what());
  }
  const int step = manifest.progress().step();
  if (step_in_name(path.parent_path()).value_or(step) != step)
    throw DamagedFile(path, fmt::format("it is that of step {}, which is not its folder's", step));
  return manifest;
}

proto::Manifest read_manifest(const fs::path& checkpoint) {
  proto::Manifest manifest = read_manifest_alone(checkpoint);
  for (const proto::StoredFile& listed : manifest.files()) {
    if (listed.name() != kIndexName) check_listed_file(checkpoint, listed);
  }
  return manifest;
}

void check_listed_file(const fs::path& checkpoint, const proto::StoredFile& listed) {
  const fs::path path = checkpoint / listed.name();
  require_file(path);
  if (checksum_of_file(path) != listed.checksum())
    throw DamagedFile(path, "it does not match its checksum in the manifest");
}

}  // namespace kerf

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "checkpoint/manifest.h"
#include "checkpoint/run_folder.h"
#include "checkpoint/shard_runs.h"
#include "checkpoint/tokenizer_files.h"
#include "checkpoint/verify.h"
#include "cli/commands.h"
#include "coordinator/display/overview.h"
#include "core/units.h"
#include "model/stage.h"

namespace kerf {
namespace {

void print_lines(const Lines& lines) {
  for (const std::string& line : lines) fmt::print("{}\n", line);
  std::fflush(stdout);  // verifying takes long
}

// Of a folder's files, any of which a running job may remove meanwhile.
std::string size_on_disk(const fs::path& folder) {
  int64_t bytes = 0;
  std::error_code gone;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, gone)) {
    const uintmax_t size = entry.file_size(gone);
    if (!gone) bytes += static_cast<int64_t>(size);
  }
  return format_bytes(bytes);
}

Lines describe_contents(const fs::path& folder, const ModelSpec& model,
                        const proto::TokenizerInfo& tokenizer) {
  proto::Job job;
  *job.mutable_model() = model;
  job.mutable_plan()->set_parameters(count_parameters(model));
  Lines lines = describe_model(job);
  const std::vector<std::string> files = TokenizerFiles::names_in(folder);
  const std::string kind =
      tokenizer.kind().empty() ? "no tokenizer is known" : tokenizer.kind() + " tokenizer";
  lines.push_back(fmt::format("tokens  {}{}{}", kind, files.empty() ? "" : ": ", fmt::join(files, ", ")));
  return lines;
}

Lines describe_tensors(const ModelSpec& model) {
  std::vector<Row> rows;
  for (const LogicalTensor& tensor : logical_tensors(model))
    rows.push_back({tensor.name, fmt::format("[{}]", fmt::join(tensor.shape, ", "))});
  return tabulate("holds", "<<", rows);
}

std::string describe_checkpoint(const fs::path& checkpoint, const proto::Manifest& manifest) {
  return fmt::format("saved   {}: step {}, after {}; {} in {}; format version {}", checkpoint.string(),
                     manifest.progress().step(), counted(manifest.progress().samples(), "sample"),
                     size_on_disk(checkpoint), counted(count_rank_files(manifest), "shard"),
                     manifest.format_version());
}

class Inspection {
 public:
  explicit Inspection(bool verifies) : verifies_(verifies) {}

  void of_checkpoint(const fs::path& checkpoint) {
    if (const auto manifest = list(checkpoint)) {
      print_lines(describe_contents(checkpoint, manifest->model(), manifest->tokenizer()));
      print_lines(describe_tensors(manifest->model()));
    }
    if (verifies_) verify(checkpoint);
  }

  void of_run(const RunFolder& run) {
    const std::vector<fs::path> checkpoints = run.committed_checkpoints();
    Lines contents;  // of the newest that can be read
    for (const fs::path& checkpoint : checkpoints) {
      if (const auto manifest = list(checkpoint))
        contents = describe_contents(checkpoint, manifest->model(), manifest->tokenizer());
    }
    for (const fs::path& folder : run.unfinished_checkpoints())
      print_lines({fmt::format("partial {}: no manifest, {}", folder.string(), size_on_disk(folder))});
    for (const fs::path& folder : run.set_aside_checkpoints())
      print_lines({fmt::format("aside   {}: set aside, {}", folder.string(), size_on_disk(folder))});
    print_lines(contents);
    if (checkpoints.empty()) faults_.push_back(run.root().string() + " has no finished checkpoint");
    if (!verifies_) return;
    for (const fs::path& checkpoint : checkpoints) verify(checkpoint);
  }

  void of_huggingface_folder(StoredModel& source) {
    const std::string folder = source.folder().string();
    print_lines({fmt::format("folder  {}: a Hugging Face model of {}", folder, size_on_disk(folder))});
    print_lines(describe_contents(folder, source.model(), source.tokenizer()));
    print_lines(describe_tensors(source.model()));
    if (!verifies_) return;
    std::vector<float> values;
    for (const LogicalTensor& tensor : logical_tensors(source.model())) {
      const auto is_finite = [&](Range rows) {
        values.resize(tensor.rows(rows).size());
        source.read(State::weight, {tensor, tensor.rows(rows)}, values);
        return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
      };
      if (!std::ranges::all_of(row_blocks_of(tensor.whole()), is_finite))
        faults_.push_back(fmt::format("{} has a value that is not finite in {}", folder, tensor.name));
    }
    if (faults_.empty())
      print_lines({"verify  every weight can be read and is finite; safetensors files have no checksums"});
  }

  void throw_faults() const {
    if (faults_.size() == 1) throw InputError("{}", faults_.front());
    if (!faults_.empty())
      throw InputError("{}:\n  {}", counted(std::ssize(faults_), "fault"), fmt::join(faults_, "\n  "));
  }

 private:
  std::optional<proto::Manifest> list(const fs::path& checkpoint) {
    try {
      proto::Manifest manifest = read_manifest_alone(checkpoint);
      print_lines({describe_checkpoint(checkpoint, manifest)});
      return manifest;
    } catch (const InputError& fault) {
      if (is_pruned(checkpoint)) return std::nullopt;
      print_lines({fmt::format("saved   {}: its manifest cannot be used", checkpoint.string())});
      if (!verifies_) faults_.emplace_back(fault.what());
      return std::nullopt;
    }
  }

  void verify(const fs::path& checkpoint) {
    const Lines faults = find_faults(checkpoint);
    const bool is_gone = !faults.empty() && is_pruned(checkpoint);
    if (!is_gone) append(faults_, faults);
    const std::string verdict = faults.empty() ? "no damage" : counted(std::ssize(faults), "fault");
    print_lines({fmt::format("verify  {}: {}", checkpoint.string(), is_gone ? "pruned meanwhile" : verdict)});
  }

  // By a job that is running.
  static bool is_pruned(const fs::path& checkpoint) { return !fs::exists(manifest_path(checkpoint)); }

  bool verifies_;
  Lines faults_;
};

class InspectCommand final : public Command {
 public:
  Usage usage() override {
    return {"inspect",
            "Say what a run, a checkpoint or a Hugging Face folder holds",
            {model_argument(model_), {"--verify", &verify_, "Read every byte, and name each damaged file"}},
            "kerf inspect runs/tiny --verify"};
  }

  void run(const World& /*world*/) const override {
    Inspection inspection(verify_);
    const RunFolder run(model_);
    if (fs::exists(manifest_path(model_))) {
      inspection.of_checkpoint(model_);
    } else if (fs::is_directory(run.checkpoints()) &&
               (run.newest_checkpoint() || !fs::exists(run.root() / "config.json"))) {
      inspection.of_run(run);
    } else {
      inspection.of_huggingface_folder(*open_model(model_));
    }
    inspection.throw_faults();
  }

 private:
  std::string model_;
  bool verify_ = false;
};

}  // namespace

std::unique_ptr<Command> inspect_command() {
  return std::make_unique<InspectCommand>();
}

}  // namespace kerf

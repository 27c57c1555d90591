#include "tests/support/working_folder.h"

#include <algorithm>
#include <sstream>

#include "checkpoint/run_folder.h"
#include "data/tokenizer/unicode/characters.h"

namespace kerf::test {

nlohmann::json byte_level_json(bool adds_bos) {
  auto file = nlohmann::json::parse(R"({
    "added_tokens": [
      {"id": 256, "content": "<s>", "special": true, "normalized": false, "lstrip": false, "rstrip": false},
      {"id": 257, "content": "</s>", "special": true, "normalized": false, "lstrip": false, "rstrip": false}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "post_processor": {"type": "TemplateProcessing",
                       "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
                       "special_tokens": {"<s>": {"ids": [256]}}},
    "model": {"type": "BPE", "merges": []}})");
  if (!adds_bos) file.erase("post_processor");
  for (int byte = 0; byte < 256; ++byte) {
    std::string token;
    append_spelled_bytes(std::string(1, static_cast<char>(byte)), token);
    file["model"]["vocab"][token] = byte;
  }
  return file;
}

WorkingFolder::WorkingFolder() {
  std::string book;
  for (const char* kind : {"red", "old", "quiet"}) {
    for (const char* thing : {"fox", "boat", "miller"})
      book += fmt::format("{{\"text\": \"The {} {} crossed the river.\"}}\n", kind, thing);
  }
  write("book.jsonl", book);
  write("run.yaml", R"(
model: {layers: 1, width: 32, heads: 2}
data: {train: book.jsonl, seq_len: 16, shuffle: false}
train: {steps: 20, batch: 2, threads: 1, device: cpu}
optimizer: {lr: 0.01, warmup_steps: 2}
parallel: {tensor: 1, pipeline: 1, data: 1, micro_batch: 1}
)");
}

Words WorkingFolder::command(const Words& arguments, int ranks) const {
  return Words{"env", "-C", path()} + launcher(ranks) + Words{KERF_BINARY} + arguments;
}

std::string WorkingFolder::run(const Words& arguments) const {
  const Outcome outcome = kerf(arguments);
  if (outcome.status != 0)
    throw Error("kerf exited with {}:\n{}{}", outcome.status, outcome.out, outcome.err);
  return outcome.out;
}

Words WorkingFolder::training(const Words& keys) {
  const bool loads =
      std::ranges::any_of(keys, [](const std::string& key) { return key.starts_with("model.from"); });
  return Words{"train", "run.yaml"} +
         (loads ? Words{"model.layers=~", "model.width=~", "model.heads=~"} : Words{}) + keys;
}

void WorkingFolder::expect_refusal(const Words& keys, const std::string& words) const {
  expect_one_error(kerf(training(keys)), 2, words);
}

void WorkingFolder::write_tokenizer(const std::string& folder, bool adds_bos, nlohmann::json settings) const {
  settings.emplace("bos_token", "<s>");
  settings.emplace("eos_token", "</s>");
  write(folder + "/tokenizer.json", byte_level_json(adds_bos).dump());
  write(folder + "/tokenizer_config.json", settings.dump());
}

void WorkingFolder::make_base(const std::string& folder, const Words& keys) const {
  train(Words{"run.dir=runs/making", "train.steps=1"} + keys);
  run({"export", "runs/making", "--out", folder});
  fs::remove_all(*this / "runs/making");
}

std::vector<nlohmann::json> WorkingFolder::json_lines(const std::string& name) const {
  std::vector<nlohmann::json> rows;
  std::istringstream lines(read_file(*this / name));
  for (std::string line; std::getline(lines, line);) rows.push_back(nlohmann::json::parse(line));
  return rows;
}

std::vector<int> WorkingFolder::saved_steps(const std::string& run) const {
  std::vector<int> steps;
  for (const fs::path& checkpoint : RunFolder(*this / run).committed_checkpoints())
    steps.push_back(step_in_name(checkpoint).value_or(0));
  return steps;
}

std::vector<int> WorkingFolder::ids_of_step(int step, const std::string& name) const {
  const std::string rows = run({"samples", name, "--step", std::to_string(step), "--json"});
  return nlohmann::json::parse(rows.substr(0, rows.find('\n'))).at("ids");
}

}  // namespace kerf::test

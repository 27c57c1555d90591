#include "tests/support/runs.h"

#include <sstream>

#include "model/stage.h"

namespace kerf::test {

Workbench::Workbench() {
  // Seventeen samples, so that epochs end inside steps. The large eps keeps updates proportional to
  // gradients.
  scratch_.write("config.yaml",
                 fmt::format(R"(
model: {{layers: 3, width: 24, heads: 6, kv_heads: 2, head_dim: 6, ffn_width: 37, vocab: 53, init_std: 0.2}}
data: {{train: "{}", validation: "{}", seq_len: 20}}
train: {{steps: 3, batch: 7, z_loss: 0.01, eval_every: 2, eval_samples: 0, threads: 1, device: cpu}}
optimizer: {{lr: 0.02, warmup_steps: 1, eps: 0.01}}
parallel: {{micro_batch: 2, sequence: false, recompute: none, shard_optimizer: false}}
)",
                             write_tokens(scratch_ / "train", random_ids(17 * 20 + 5, 53)),
                             write_tokens(scratch_ / "validation", random_ids(8 * 20 + 1, 53))));
}

Words Workbench::arguments(const std::string& name, const Words& overrides) const {
  return Words{"train", scratch_ / "config.yaml", "run.dir=" + scratch_ / name} + overrides;
}

std::string Workbench::train(const std::string& name, const Mesh& mesh, const Words& overrides) const {
  const Outcome outcome = run_kerf(mesh.size(), arguments(name, layout_keys(mesh) + overrides), environment);
  if (outcome.status != 0)
    throw Error("kerf exited with {}:\n{}{}", outcome.status, outcome.out, outcome.err);
  return outcome.out;
}

std::vector<nlohmann::json> Workbench::metrics(const std::string& name) const {
  std::vector<nlohmann::json> rows;
  std::istringstream lines(read_file(scratch_ / (name + "/metrics.jsonl")));
  for (std::string line; std::getline(lines, line);) rows.push_back(nlohmann::json::parse(line));
  return rows;
}

std::vector<nlohmann::json> Workbench::results(const std::string& name) const {
  std::vector<nlohmann::json> rows = metrics(name);
  for (nlohmann::json& row : rows) {
    row.erase("step_seconds");
    row.erase("seconds");
    row.erase("peak_bytes");
    row.erase("peak_share");
    row.erase("tokens_per_second");
  }
  return rows;
}

Tensors Workbench::state(const std::string& name, State state) const {
  return read_tensors(scratch_ / name, state);
}

testing::AssertionResult Workbench::agree(const std::string& name, const std::string& other) const {
  for (const State kind : kAllStates) {
    if (auto result = are_close(state(name, kind), state(other, kind), 2e-5); !result) return result;
  }
  const auto numbers = [&](const std::string& run) {
    Tensors each;
    for (const nlohmann::json& row : results(run)) {
      each.merge(numbers_in(row));
    }
    return each;
  };
  return are_close(numbers(name), numbers(other), 2e-6);
}

void Workbench::expect_same_bits(const std::string& name, const std::string& other) const {
  EXPECT_EQ(results(name), results(other));
  for (const State kind : kAllStates) EXPECT_TRUE(are_close(state(name, kind), state(other, kind), 0));
}

Tensors read_tensors(const fs::path& model, State state) {
  const auto stored = open_model(model);
  Tensors tensors;
  const bool muon = stored->manifest() != nullptr && uses_muon(stored->manifest()->config());
  for (const LogicalTensor& tensor : logical_tensors(stored->model(), muon)) {
    if (std::ranges::count(states_of(tensor.update), state) == 0) continue;
    std::vector<float> values(tensor.whole().size());
    stored->read(state, {tensor, tensor.whole()}, values);
    tensors[tensor.name].assign(values.begin(), values.end());
  }
  return tensors;
}

Tensors numbers_in(const nlohmann::json& row) {
  Tensors numbers;
  const nlohmann::json flat = row.flatten();
  for (const auto& [key, value] : flat.items()) {
    if (!value.is_string())
      numbers[key + " of step " + row.at("step").dump()] = {value.is_boolean() ? (value.get<bool>() ? 1 : 0)
                                                                               : value.get<double>()};
  }
  return numbers;
}

Words from_family(const std::string& name) {
  Words keys{"model.from=" KERF_SOURCE_DIR "/tests/fixtures/families/" + name};
  for (const char* size : {"layers", "width", "heads", "kv_heads", "head_dim", "ffn_width"})
    keys.push_back(fmt::format("model.{}=~", size));
  return keys;
}

Words layout_keys(const Mesh& mesh) {
  return {fmt::format("parallel.tensor={}", mesh.tensor), fmt::format("parallel.pipeline={}", mesh.pipeline),
          fmt::format("parallel.data={}", mesh.data), fmt::format("parallel.context={}", mesh.context),
          fmt::format("parallel.expert={}", mesh.expert)};
}

}  // namespace kerf::test

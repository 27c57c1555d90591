#include <regex>

#include "checkpoint/export.h"
#include "checkpoint/safetensors.h"
#include "model/huggingface/config.h"
#include "model/stage.h"
#include "tests/support/runs.h"

// Against what transformers and PyTorch computed in float64; fixtures/make_models.py made the files.
namespace kerf::test {
namespace {

using Json = nlohmann::json;

Json read_json(const fs::path& path) {
  return Json::parse(read_file(path));
}

void write_run_config(const Workbench& bench, const Json& expected, const std::string& model) {
  Json config = expected.at("config");
  config["model"]["from"] = model;
  config["data"]["train"] = write_tokens(bench.scratch() / "tokens", expected.at("tokens"));
  bench.scratch().write("config.yaml", config.dump());
}

// After such a run, the first moment is the gradient.
Words one_plain_step() {
  return {"run.stop_after=1", "optimizer.beta1=0", "optimizer.clip=0"};
}

class Transformers : public testing::TestWithParam<int> {
 protected:
  const std::string fixture = KERF_SOURCE_DIR "/tests/fixtures/llama/";
  const Json expected = read_json(fixture + "expected.json");
  const Workbench bench;

  void train(const Words& overrides) const {
    write_run_config(bench, expected, fixture + "model");
    bench.train("run", {GetParam(), GetParam(), GetParam()}, overrides);
  }
};

TEST_P(Transformers, HasTheSameGradients) {
  train(one_plain_step());
  EXPECT_TRUE(are_close(bench.state("run", State::first_moment), read_tensors(fixture + "gradients"), 1e-5));
}

TEST_P(Transformers, TrainsToTheSameWeights) {
  train({});
  const auto rows = bench.metrics("run");
  ASSERT_EQ(rows.size(), expected.at("steps").size());
  for (size_t i = 0; i < rows.size(); ++i) {
    for (const auto& [key, value] : expected.at("steps")[i].items()) {
      EXPECT_NEAR(rows[i].at(key).get<double>() / value.get<double>(), 1, 2e-6)
          << key << " of step " << i + 1;
    }
  }
  const std::string exported = bench.scratch() / "exported";
  ASSERT_EQ(run_kerf(1, {"export", bench.scratch() / "run", "--out", exported}).status, 0);
  EXPECT_TRUE(are_close(read_tensors(exported), read_tensors(fixture + "trained"), 2e-6));
}

INSTANTIATE_TEST_SUITE_P(EachDegree, Transformers, testing::Values(1, 2));

fs::path families() {
  return KERF_SOURCE_DIR "/tests/fixtures/families";
}

Words family_cases() {
  const Json losses = read_json(families() / "expected.json").at("losses");
  Words names;
  for (const auto& [name, loss] : losses.items()) names.push_back(name);
  return names;
}

// By the file's own names and in its own order of elements, so that no family's layout is involved.
Tensors raw_tensors(const fs::path& path) {
  const SafetensorsReader file(path);
  Tensors tensors;
  for (const auto& [name, entry] : file.entries()) {
    std::vector<int64_t> shape = entry.shape;
    if (shape.size() == 3) shape = {shape[0] * shape[1], shape[2]};  // stacked experts
    const Slice slice = LogicalTensor{name, shape}.whole();
    std::vector<float> values(slice.size());
    file.read(name, slice, values);
    tensors[name].assign(values.begin(), values.end());
  }
  return tensors;
}

// As transformers holds them: a layer's experts are one tensor.
Tensors with_experts_stacked(const Tensors& tensors) {
  Tensors stacked;
  for (const auto& [name, values] : tensors)
    std::ranges::copy(
        values,
        std::back_inserter(stacked[std::regex_replace(name, std::regex(R"(experts\.\d+)"), "experts")]));
  return stacked;
}

class Families : public testing::TestWithParam<std::string> {
 protected:
  const fs::path folder = families() / GetParam();
};

// Weights that were read into the wrong places would give another loss, whatever export does with them.
TEST_P(Families, HaveTransformersLossAndGradients) {
  const Json expected = read_json(families() / "expected.json");
  const Workbench bench;
  write_run_config(bench, expected, folder);
  const double balance_loss = GetParam().ends_with("-balanced") ? 0.5 : 0;
  bench.train(
      "run", {},
      one_plain_step() + Words{"train.threads=1", fmt::format("train.balance_loss={}", balance_loss)});
  const double loss = bench.metrics("run").at(0).at("loss");
  EXPECT_NEAR(loss / expected.at("losses").at(GetParam()).get<double>(), 1, 2e-6);

  const auto run = open_model(bench.scratch() / "run");
  Tensors got;
  for (const auto& tensor : huggingface::file_tensors(huggingface::family_for(run->model()), run->model())) {
    if (tensor.name.ends_with("e_score_correction_bias")) continue;
    const std::vector<float> values = gather(*run, State::first_moment, tensor);
    got[tensor.name].insert(got[tensor.name].end(), values.begin(), values.end());
  }
  Tensors wanted = raw_tensors(folder / "gradients.safetensors");
  std::erase_if(wanted, [](const auto& entry) { return entry.first.ends_with("e_score_correction_bias"); });
  // Without RoPE a key bias has no gradient, so what is there is rounding. It is held to the queries' scale.
  for (auto& [name, values] : wanted) {
    if (!name.ends_with("k_proj.bias")) continue;
    const std::string q = replaced(name, "k_proj", "q_proj");
    values.insert(values.end(), wanted.at(q).begin(), wanted.at(q).end());
    got.at(name).insert(got.at(name).end(), got.at(q).begin(), got.at(q).end());
  }
  EXPECT_TRUE(are_close(with_experts_stacked(got), with_experts_stacked(wanted), 1e-5));
}

TEST_P(Families, ExportToTransformersOwnFiles) {
  const Scratch out;
  ASSERT_EQ(run_kerf(1, {"export", folder, "--out", out.path(), "--dtype", "bfloat16"}).status, 0);
  EXPECT_EQ(raw_tensors(out / "model.safetensors"), raw_tensors(folder / "model.safetensors"));
  const SafetensorsReader exported(out / "model.safetensors");
  const SafetensorsReader saved(folder / "model.safetensors");
  for (const auto& [name, entry] : saved.entries())
    EXPECT_EQ(exported.entries().at(name).shape, entry.shape) << name;

  Json ours = read_json(out / "config.json");
  const Json theirs = read_json(folder / "config.json");
  if (!ours.value("use_sliding_window", false)) ours.erase("max_window_layers");
  const Json rope = theirs.value("rope_parameters", Json::object());
  for (const auto& [key, value] : rope.items()) EXPECT_EQ(ours.at("rope_parameters").at(key), value) << key;
  ours.erase("rope_parameters");
  EXPECT_EQ(ours.at("transformers_version"), "5.0.0");
  ours.erase("transformers_version");
  for (const auto& [key, value] : ours.items()) {
    if (theirs.contains(key) && !(key == "head_dim" && theirs.at(key).is_null())) {
      EXPECT_EQ(value, theirs.at(key)) << key;
    } else {  // transformers 4's spellings, two keys that transformers 5 saves only if they were given, and
              // vLLM's
      EXPECT_THAT(
          key, testing::MatchesRegex("torch_dtype|rope_(theta|scaling|local_base_freq)|rotary_(pct|emb_base)|"
                                     "partial_rotary_factor|sliding_window_pattern|head_dim|seq_length|"
                                     "num_experts|scoring_func|topk_method|moe_layer_freq"));
    }
  }

  // Those spellings alone describe the model too.
  if (ours.at("model_type") != "ministral") ours.erase("layer_types");
  const auto change =
      architecture_change(open_model(folder)->model(), huggingface::parse_config(ours.dump()).model);
  EXPECT_FALSE(change) << change.value_or(proto::Difference{}).key;
}

TEST_P(Families, GiveAnyBoxAsTheWholeHasIt) {
  const auto stored = open_model(folder);
  const Tensors wholes = read_tensors(folder);
  for (const LogicalTensor& tensor : logical_tensors(stored->model())) {
    const Slice whole = tensor.whole();
    const Slice slice{{whole.rows.end / 3, whole.rows.end - 1},
                      {whole.cols.end / 3, whole.cols.end - whole.cols.end / 4}};
    std::vector<float> got(slice.size());
    stored->read(State::weight, {tensor, slice}, got);
    std::vector<float> wanted;
    for (int64_t row = slice.rows.begin; row < slice.rows.end; ++row) {
      for (int64_t col = slice.cols.begin; col < slice.cols.end; ++col)
        wanted.push_back(static_cast<float>(wholes.at(tensor.name).at(row * whole.cols.end + col)));
    }
    EXPECT_EQ(got, wanted) << tensor.name;
  }
}

INSTANTIATE_TEST_SUITE_P(Each, Families, testing::ValuesIn(family_cases()), [](const auto& each) {
  std::string name = each.param;
  std::replace(name.begin(), name.end(), '-', '_');
  return name;
});

TEST(KvHeads, AreAveragedAtExport) {
  const Scratch scratch;
  for (const std::string name : {"qwen2", "olmo2", "gemma3_text"}) {
    ASSERT_EQ(run_kerf(1, {"export", families() / name, "--out", scratch / name, "--kv-heads", "1"}).status,
              0);
    EXPECT_EQ(read_json(scratch / (name + "/config.json")).at("num_key_value_heads"), 1);
    Tensors wanted = raw_tensors(families() / name / "model.safetensors");
    for (auto& [key, values] : wanted) {
      const auto has = [&text = key](const char* part) { return text.find(part) != std::string::npos; };
      if (!has("k_proj") && !has("v_proj") && !(has("k_norm") && name == "olmo2")) continue;
      const size_t half = values.size() / 2;  // each of these has two heads
      for (size_t i = 0; i < half; ++i) values[i] = (values[i] + values[half + i]) / 2;
      values.resize(half);
    }
    EXPECT_EQ(raw_tensors(scratch / (name + "/model.safetensors")), wanted) << name;
  }
}

TEST(KvHeads, AreRefusedWhereTheyCannotPool) {
  const Scratch scratch;
  const auto pool = [&](const char* name, const char* count) {
    return run_kerf(1, {"export", families() / name, "--out", scratch / "out", "--kv-heads", count});
  };
  expect_one_error(pool("bloom", "2"), 2, "--kv-heads 2 must be a divisor of the 3");
  expect_one_error(pool("bloom", "0"), 2, "--kv-heads 0 must be a divisor");
  expect_one_error(pool("deepseek_v3", "1"), 2, "latent attention");
  expect_one_error(pool("bloom", "1"), 2, "model.kv_heads=1 is in the way");
  EXPECT_FALSE(fs::exists(scratch / "out"));
}

}  // namespace
}  // namespace kerf::test

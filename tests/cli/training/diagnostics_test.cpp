#include <cmath>
#include <numeric>
#include <set>

#include "tests/support/runs.h"

// What log.diagnostics_every and log.trace_steps record.
namespace kerf::test {
namespace {

// Of the tensors whose names start with any of the prefixes.
double norm_of_some(const Tensors& tensors, const Words& prefixes) {
  double squares = 0;
  for (const auto& [name, values] : tensors) {
    if (std::ranges::any_of(prefixes, [&](const std::string& prefix) { return name.starts_with(prefix); }))
      squares = std::inner_product(values.begin(), values.end(), values.begin(), squares);
  }
  return std::sqrt(squares);
}

Tensors weighted_difference(Tensors later, double factor, const Tensors& earlier) {
  for (auto& [name, values] : later) {
    for (size_t i = 0; i < values.size(); ++i) values[i] -= factor * earlier.at(name)[i];
  }
  return later;
}

TEST(Diagnostics, GiveTheNormsAndLogZThatTheCheckpointsImply) {
  const Workbench bench;
  const Words keys{"log.diagnostics_every=2", "optimizer.clip=0", "model.head_bias=true"};
  bench.train("run", {}, keys + Words{"run.stop_after=1"});
  const Tensors weights = bench.state("run", State::weight);
  const Tensors moments = bench.state("run", State::first_moment);
  EXPECT_THAT(bench.train("run", {}, keys + Words{"run.stop_after=2"}), testing::HasSubstr("inside  log Z"));
  const Tensors update = weighted_difference(bench.state("run", State::weight), 1, weights);
  const Tensors tenth_of_gradient =
      weighted_difference(bench.state("run", State::first_moment), 0.9, moments);

  EXPECT_FALSE(bench.metrics("run").at(0).contains("layers"));
  const nlohmann::json row = bench.metrics("run").at(1);
  ASSERT_EQ(row.at("layers").size(), 5);
  for (const nlohmann::json& part : row.at("layers")) {
    const std::string name = part.at("name");
    const Words own = name == "head" ? Words{"head.", "final_norm."} : Words{name + "."};
    EXPECT_NEAR(part.at("grad_norm").get<double>() / norm_of_some(tenth_of_gradient, own), 10, 1e-4) << name;
    EXPECT_NEAR(part.at("update_norm").get<double>() / norm_of_some(update, own), 1, 1e-5) << name;
  }
  // Cross-entropy's gradients of a token's logits add up to 0, and z-loss's to 2 z log Z.
  const std::vector<double>& of_biases = tenth_of_gradient.at("head.bias");
  EXPECT_NEAR(row.at("log_z"), 10 * std::accumulate(of_biases.begin(), of_biases.end(), 0.0) / (2 * 0.01),
              1e-3);
}

TEST(Diagnostics, FindTheLargestLogitOfPlainLoops) {
  constexpr int kWidth = 24, kHeads = 4, kHeadDim = 6, kLength = 20, kBatch = 7;
  constexpr double kCap = 3;
  const Workbench bench;
  const std::vector<int64_t> ids = random_ids(kBatch * kLength + 1, 53);
  bench.train("run", {},
              {"log.diagnostics_every=1", "train.steps=1", "optimizer.lr=0", "model.heads=4",
               "model.kv_heads=4", "model.position=alibi", "model.attention_cap=3", "data.shuffle=false",
               "data.train=" + write_tokens(bench.scratch() / "few", ids)});
  const Tensors weights = bench.state("run", State::weight);
  const auto projected = [&](const char* matrix, int token, int output) {
    const double* x = &weights.at("embedding.weight")[ids[token] * kWidth];
    return std::inner_product(x, x + kWidth, &weights.at(matrix)[int64_t{output} * kWidth], 0.0) /
           std::sqrt(std::inner_product(x, x + kWidth, x, 0.0) / kWidth + 1e-5);
  };
  double largest = -kCap;
  for (int query = 0; query < kBatch * kLength; ++query) {
    for (int key = query - query % kLength; key <= query; ++key) {
      for (int head = 0; head < kHeads; ++head) {
        double score = 0;
        for (int i = head * kHeadDim; i < (head + 1) * kHeadDim; ++i)
          score += projected("layers.0.q.weight", query, i) * projected("layers.0.k.weight", key, i);
        largest = std::max(largest, kCap * std::tanh(score / std::sqrt(kHeadDim) / kCap) -
                                        std::pow(4, -head - 1) * (query - key));
      }
    }
  }
  EXPECT_NEAR(bench.metrics("run").at(0).at("layers").at(1).at("max_attention_logit"), largest, 1e-5);
}

TEST(Diagnostics, AreTheSameOnAnyLayoutAndChangeNoBit) {
  const Workbench bench;
  const Words model{"model.preset=t5", "model.dropout=0.1"};
  const Words watched{"log.diagnostics_every=1", "log.trace_steps=2"};
  bench.train("one", {}, model + watched);
  const std::vector<std::pair<Mesh, Words>> layouts{
      {{2, 2, 2},
       {"parallel.sequence=true", "parallel.shard_optimizer=true", "parallel.schedule=zero_bubble"}},
      {{1, 1, 2, 2}, {"parallel.shard_weights=true"}},
      {{3, 2, 1}, {"parallel.chunks=2", "parallel.recompute=full"}}};
  for (const auto& [mesh, keys] : layouts) {
    const std::string name = std::to_string(mesh.size());
    bench.train(name, mesh, model + keys + watched);
    EXPECT_TRUE(bench.agree(name, "one"));
    bench.train(name + "-plain", mesh, model + keys);
    for (const State kind : kAllStates)
      EXPECT_TRUE(are_close(bench.state(name, kind), bench.state(name + "-plain", kind), 0));
  }
}

TEST(Traces, HoldEveryRanksPassesInNestedSpansOnOneClock) {
  const Workbench bench;
  EXPECT_THAT(bench.train("run", {2, 2, 1}, {"log.trace_steps=[1, 3]", "parallel.schedule=1f1b"}),
              testing::HasSubstr("trace   "));
  EXPECT_FALSE(fs::exists(bench.scratch() / "run/traces/step-00000002.json"));
  const auto trace = nlohmann::json::parse(read_file(bench.scratch() / "run/traces/step-00000003.json"));

  std::map<int, std::vector<int64_t>> open_ends;  // by process
  std::map<std::tuple<int, std::string, int>, Range> passes;
  std::set<std::string> names;
  for (const nlohmann::json& event : trace.at("traceEvents")) {
    if (event.at("ph") == "M") {
      EXPECT_THAT(event.at("args").at("name"),
                  testing::StartsWith(fmt::format("rank {} on", event.at("pid").get<int>() - 1)));
      continue;
    }
    const int64_t begin = std::llround(1000 * event.at("ts").get<double>());
    const int64_t end = begin + std::llround(1000 * event.at("dur").get<double>());
    std::vector<int64_t>& ends = open_ends[event.at("pid")];
    while (!ends.empty() && ends.back() <= begin) ends.pop_back();
    ASSERT_TRUE(ends.empty() ? event.at("name") == "step" : end <= ends.back()) << event;
    ends.push_back(end);
    names.insert(event.at("name").get<std::string>());
    if (event.at("cat") == "pass")
      passes[{event.at("pid").get<int>() - 1, event.at("name"), event.at("args").at("micro_batch")}] = {begin,
                                                                                                        end};
  }
  EXPECT_THAT(names, testing::IsSupersetOf({"attention", "update", "wait for an all-reduce"}));
  EXPECT_EQ(passes.size(), 4 * 2 * 4);
  for (int micro = 0; micro < 4; ++micro) {
    EXPECT_LE(passes.at({0, "forward", micro}).end, passes.at({2, "forward", micro}).begin);
    EXPECT_LE(passes.at({2, "backward", micro}).end, passes.at({0, "backward", micro}).begin);
  }
}

}  // namespace
}  // namespace kerf::test

#include <fmt/ranges.h>

#include <set>

#include "checkpoint/run_folder.h"
#include "coordinator/config/reader.h"
#include "coordinator/planner/layout.h"
#include "model/sizing.h"
#include "tests/support/gradients.h"
#include "tests/support/runs.h"
#include "tests/support/settings.h"

// Every two settings, of switches and of layouts, meet in some run under mpirun, which must match one rank.
// KERF_PAIRWISE_SEED chooses another cover, and KERF_PAIRWISE_COVERS runs that many, from consecutive seeds.
namespace kerf::test {
namespace {

constexpr int kParts = 8;

uint64_t first_seed() {
  return number_in_environment("KERF_PAIRWISE_SEED", 2);
}

testing::AssertionResult have_same_step(const Workbench& bench, const char* name, const char* other,
                                        int step) {
  const auto gradients = [&](const char* run) {
    return read_tensors(RunFolder(bench.scratch() / run).checkpoint(step), State::first_moment);
  };
  if (auto same = are_same_gradients(gradients(name), gradients(other), 1e-5); !same) return same;
  const auto numbers = [&](const char* run) { return numbers_in(bench.results(run).at(step - 1)); };
  return are_close(numbers(name), numbers(other), 2e-6);
}

testing::AssertionResult matches_one_rank(const Words& levels, uint64_t seed) {
  // With beta1 = 0 and no clipping, a checkpoint's first moment is its step's gradient.
  Words common{
      "model.dropout=0.15",   "train.steps=2",     "train.batch=5",    "checkpoint.every=1",
      "train.eval_samples=3", "optimizer.beta1=0", "optimizer.clip=0", fmt::format("train.seed={}", seed)};
  Words layout;
  for (const std::string& key : keys_of(levels))
    (key.starts_with("parallel.") ? layout : common).push_back(key);
  const Words one_pass = common + Words{"parallel.micro_batch=5"};
  const Workbench bench;
  bench.train("alone", {}, one_pass);
  bench.train("cut", mesh_in(levels), common + layout);
  // An update magnifies rounding, so the second step is held against one rank's from the same saved weights.
  // A copy of a weight that has drifted from the saved one shows there.
  fs::copy(bench.scratch() / "cut", bench.scratch() / "resumed", fs::copy_options::recursive);
  fs::remove_all(RunFolder(bench.scratch() / "resumed").checkpoint(2));
  bench.train("resumed", {}, one_pass);

  for (const auto& [step, other] : {std::pair{1, "alone"}, {2, "resumed"}}) {
    if (auto same = have_same_step(bench, "cut", other, step); !same) return same << " in step " << step;
  }
  const auto last_loss = [&](const char* run) {
    return Tensors{{"val_loss", {bench.results(run).at(1).at("val_loss").get<double>()}}};
  };
  return are_close(last_loss("cut"), last_loss("alone"), 2e-6);
}

bool has_kink(const Words& levels) {
  const Words kinked = Words{"model.activation=relu", "model.activation=reglu", "model.activation=selu",
                             "model.activation=clamped_swiglu", "model.experts=6"};
  return std::ranges::find_first_of(levels, kinked) != levels.end();
}

class Pairwise : public testing::TestWithParam<int> {};

TEST_P(Pairwise, RunsHaveEveryGradientOfOneRank) {
  for (uint64_t seed = first_seed(); seed < first_seed() + number_in_environment("KERF_PAIRWISE_COVERS", 1);
       ++seed) {
    const std::vector<Words> runs = cover_pairs(all_factors(), all_refusals(), seed);
    for (size_t i = GetParam(); i < runs.size(); i += kParts) {
      SCOPED_TRACE(fmt::format("seed {}, run {}: {}", seed, i, fmt::join(runs[i], " ")));
      testing::AssertionResult result = matches_one_rank(runs[i], seed);
      // Now and then rounding carries an input across a kink, where the slope or a router's choice jumps.
      // That is an accident of the numbers, which other numbers do not repeat; a fault they do.
      if (!result && has_kink(runs[i])) {
        fmt::print("run {} is repeated with other numbers, since {}\n", i, result.message());
        result = matches_one_rank(runs[i], seed + 1000);
      }
      EXPECT_TRUE(result);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Mpirun, Pairwise, testing::Range(0, kParts));

ModelSpec model_with(const Words& levels) {
  const Words sizes{"model.layers=3", "model.width=36", "model.heads=6", "model.vocab=9",
                    "model.max_positions=9"};
  const Words layout{"parallel.tensor=1", "parallel.pipeline=1", "parallel.data=1", "parallel.micro_batch=1",
                     "data.seq_len=9"};
  proto::Config config = read_config(Scratch().write("empty.yaml", "{}"), sizes + layout + keys_of(levels));
  ModelSpec model = size_model(config.model());
  const Mesh mesh = Layout::of(config.parallel()).mesh;
  check_pins(config.parallel(), mesh.size());
  if (const auto obstacle = mesh_obstacle(config, model, mesh)) throw InputError("{}", *obstacle);
  return model;
}

// kerf itself is the judge of which pairs may be missing.
TEST(PairwiseCover, LacksOnlyWhatKerfRefuses) {
  const std::vector<Factor> all = all_factors();
  std::set<Refusal> met;
  for (const Words& run : cover_pairs(all, all_refusals(), first_seed())) {
    for (size_t b = 0; b < run.size(); ++b) {
      for (size_t a = 0; a < b; ++a) met.emplace(run[a], run[b]);
    }
  }
  for (auto first = all.begin(); first != all.end(); ++first) {
    for (auto second = first + 1; second != all.end(); ++second) {
      for (const std::string& a : first->levels) {
        for (const std::string& b : second->levels) {
          if (met.contains({a, b})) continue;
          const bool switches_off = !second->needs.empty() && std::ranges::count(second->needs, a) == 0 &&
                                    std::ranges::count(first->levels, second->needs.front()) > 0;
          if (switches_off) continue;
          Words levels{a, b};
          for (const auto& factor : {first, second}) {
            if (!factor->needs.empty()) levels.push_back(factor->needs.front());
          }
          EXPECT_THROW(model_with(levels), InputError) << a << " never meets " << b;
        }
      }
    }
  }
}

TEST(PairwiseCover, HasEveryValueOfEverySwitch) {
  std::map<const google::protobuf::FieldDescriptor*, std::set<std::string>> seen;
  for (const Words& run : cover_pairs(all_factors(), all_refusals(), first_seed())) {
    const ModelSpec model = model_with(run);
    for (const auto* message : std::vector<const google::protobuf::Message*>{&model, &model.rope()}) {
      for (int i = 0; i < message->GetDescriptor()->field_count(); ++i) {
        const auto* key = message->GetDescriptor()->field(i);
        if (key->enum_type() != nullptr || key->type() == key->TYPE_BOOL)
          seen[key].insert(proto::text_of(*message, key));
      }
    }
  }
  for (const auto& [key, values] : seen) {
    // The first two only set other keys, and the last only changes a table of angles.
    if (key->name() == "preset" || key->name() == "bias" || key->name() == "truncate") continue;
    EXPECT_EQ(values.size(), key->enum_type() != nullptr ? key->enum_type()->value_count() : 2)
        << key->name();
  }
}

}  // namespace
}  // namespace kerf::test

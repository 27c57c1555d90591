#include <fmt/ranges.h>

#include <cstdlib>
#include <set>

#include "checkpoint/run_folder.h"
#include "coordinator/config/reader.h"
#include "coordinator/planner/layout.h"
#include "model/sizing.h"
#include "tests/support/covering.h"
#include "tests/support/gradients.h"
#include "tests/support/runs.h"

// Every two settings, of switches and of layouts, meet in some run under mpirun, which must match one rank.
// KERF_PAIRWISE_SEED chooses another cover, and KERF_PAIRWISE_COVERS runs that many, from consecutive seeds.
namespace kerf::test {
namespace {

constexpr int kParts = 8;
constexpr const char* kLongRope =
    "longrope model.rope.original_positions=8 model.rope.factor=3 "
    "model.rope.short_factors=[1,1,2] model.rope.long_factors=[1,3,5]";

Words each(const std::string& key, Words values) {
  for (std::string& value : values) value.insert(0, key + "=");
  return values;
}

Words both(const std::string& key) {
  return each(key, {"false", "true"});
}

// Keys under `parallel` apply to the run on several ranks alone.
std::vector<Factor> factors() {
  const Words rope{"model.position=rope"};
  const Words sparse{"model.experts=6"};
  const Words latent{"model.latent=true"};
  const std::string blend = " model.rope.factor=3 model.rope.original_positions=40";
  return {
      // Six heads in two groups: three ranks split a group, and four have uneven heads too.
      {each("parallel.tensor", {"1", "2", "3", "4"})},
      {each("parallel.pipeline", {"1", "2", "3"})},
      {each("parallel.data", {"1", "2", "2 parallel.expert=2"})},
      {each("parallel.context", {"1", "2", "2 parallel.expert=2"})},
      {each("parallel.micro_batch", {"1", "2", "3"})},
      {each("parallel.schedule",
            {"1f1b", "gpipe", "interleaved", "zero_bubble", "zero_bubble parallel.max_deferred=1"})},
      {both("parallel.sequence")},
      {each("parallel.recompute", {"none", "selective", "full"})},
      {{"parallel.shard_optimizer=false", "parallel.shard_optimizer=true", "parallel.shard_weights=true"}},
      {each("parallel.tensor_chunks", {"1", "3"})},
      {both("parallel.overlap")},
      {each("optimizer.kind", {"adamw", "muon optimizer.momentum=0"})},

      {each("model.norm", {"rms", "layer", "scale"})},
      {both("model.norm_bias"), {"model.norm=layer"}},
      {both("model.norm_gain")},
      {each("model.norm_placement", {"pre", "post", "double", "output"})},
      {both("model.final_norm")},
      {each("model.block", {"serial", "serial model.residual_from_norm=true", "parallel",
                            "parallel model.shared_norm=false"})},
      {each("model.activation", {"relu", "relu2", "gelu", "gelu_tanh", "swish", "elu", "selu", "swiglu",
                                 "geglu", "geglu_tanh", "reglu", "glu", "bilinear", "clamped_swiglu"})},
      {each("model.experts", {"0", "6"})},
      {each("model.experts_per_token", {"2", "3 model.expert_width=11"}), sparse},
      {each("model.shared_expert_width", {"0", "13", "13 model.shared_expert_gate=true"}), sparse},
      {each("model.dense_layers", {"0", "1"}), sparse},
      {each("model.router_scores", {"softmax", "sigmoid model.routed_scale=2"}), sparse},
      {both("model.router_bias"), sparse},
      {each("model.choice_bias", {"false", "true train.balance_rate=0.02 train.balance_loss=0.01"}), sparse},
      {both("model.renormalize_scores"), sparse},
      {each("model.expert_groups", {"1", "3", "2 model.group_score=two_best"}), sparse},
      {both("model.qkv_bias")},
      {both("model.attention_out_bias")},
      {both("model.ffn_bias")},
      {both("model.head_bias")},

      {each("model.position", {"rope", "none", "sinusoidal", "learned model.position_offset=2", "alibi",
                               "shaw model.shaw_distance=5", "t5 model.t5_buckets=6 model.t5_distance=14"})},
      {each("model.rope.scaling",
            {"none", "linear model.rope.factor=2", "llama3" + blend, "yarn" + blend, kLongRope}),
       rope},
      {each("model.rope.pairs", {"halves", "adjacent"}), rope},
      {each("model.rope.fraction", {"1", "0.7"}), rope},

      {each("model.kv_heads", {"6", "2", "1"})},
      {both("model.latent")},
      {each("model.q_rank", {"0", "5"}), latent},
      {each("model.value_dim", {"6", "3 model.kv_rank=7"}), latent},
      {each("model.window", {"0", "7", "3 model.stride=4"})},
      {each("model.pattern", {"[]", R"([{},{"window":0,"position":"none"}])",
                              R"([{"position":"t5"},{"window":5,"stride":3},{"position":"t5"}])"})},
      {each("model.qk_norm", {"off", "head", "all", "layer", "layer_by_head"})},
      {each("model.residual_scale", {"1", "0.5 model.embedding_scale=3"})},
      {each("model.scale_scores_by_layer", {"false", "true model.score_scale=0.5"})},
      {each("model.attention_cap", {"0", "1.5"})},
      {both("model.attention_sinks")},

      {both("model.tie_embeddings")},
      {each("model.embedding_width", {"24", "10"})},
      {both("model.scale_embedding")},
      {both("model.embedding_norm")},
      {each("model.shrink_logits", {"false", "true model.logit_scale=3"})},
      {each("model.logit_cap", {"0", "2"})},

      {each("data.mask_documents", {"false", "true data.eod=7"})},
  };
}

std::vector<Refusal> refusals() {
  std::vector<Refusal> all{
      {"parallel.pipeline=3", "parallel.schedule=interleaved"}};  // six stages for three layers
  for (const char* level :
       {"kv_heads=2", "kv_heads=1", "qk_norm=head", "qk_norm=all", "qk_norm=layer", "qk_norm=layer_by_head"})
    all.emplace_back("model.latent=true", std::string("model.") + level);
  for (const char* axis : {"data", "context"})
    all.emplace_back(fmt::format("parallel.{}=2 parallel.expert=2", axis), "model.experts=0");
  for (const char* fewer_pairs : {"model.rope.fraction=0.7", "model.latent=true"})
    all.emplace_back(std::string("model.rope.scaling=") + kLongRope, fewer_pairs);
  for (const std::string& placement : each("model.norm_placement", {"post", "output"})) {
    all.emplace_back(placement, "model.block=serial model.residual_from_norm=true");
    all.emplace_back(placement, "model.block=parallel model.shared_norm=false");
  }
  return all;
}

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoull(text);
}

uint64_t first_seed() {
  return setting("KERF_PAIRWISE_SEED", 2);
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
  const Words kinked =
      each("model.activation", {"relu", "reglu", "selu", "clamped_swiglu"}) + Words{"model.experts=6"};
  return std::ranges::find_first_of(levels, kinked) != levels.end();
}

class Pairwise : public testing::TestWithParam<int> {};

TEST_P(Pairwise, RunsHaveEveryGradientOfOneRank) {
  for (uint64_t seed = first_seed(); seed < first_seed() + setting("KERF_PAIRWISE_COVERS", 1); ++seed) {
    const std::vector<Words> runs = cover_pairs(factors(), refusals(), seed);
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
  const std::vector<Factor> all = factors();
  std::set<Refusal> met;
  for (const Words& run : cover_pairs(all, refusals(), first_seed())) {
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
  for (const Words& run : cover_pairs(factors(), refusals(), first_seed())) {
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

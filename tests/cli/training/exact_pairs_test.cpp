#include <fmt/ranges.h>

#include "core/random.h"
#include "tests/support/runs.h"
#include "tests/support/settings.h"

// A random model and optimizer get the same bits on two random layouts, between which one of the runs also
// moves. KERF_EXACT_SEED, KERF_EXACT_PAIRS and KERF_EXACT_TOKENS, the longest sequence, change what is drawn.
namespace kerf::test {
namespace {

class RandomPair {
 public:
  RandomPair(uint64_t seed, int most_tokens) : random_(seed, "exact pairs") {
    // Mostly short, as the time goes with the square.
    const int seq_len = draw(5, draw(0, 2) == 0 ? most_tokens : std::min(40, most_tokens));
    const int batch = draw(3, 7);
    const auto tokens = [&](const char* name, int samples) {
      return write_tokens(bench.scratch() / name, random_ids(samples * seq_len + 3, 53));
    };
    common = draw_levels(false) + Words{"train.exact=true",
                                        "data.train=" + tokens("more", 11),
                                        "data.validation=" + tokens("fewer", 4),
                                        fmt::format("data.seq_len={}", seq_len),
                                        fmt::format("train.batch={}", batch),
                                        fmt::format("train.seed={}", seed),
                                        fmt::format("model.vocab={}", draw(53, 700)),
                                        fmt::format("model.ffn_width={}", draw(7, 400)),
                                        fmt::format("model.dropout={}", 0.1 * draw(0, 1)),
                                        "optimizer.eps=1e-8",
                                        "optimizer.clip=0.5"};
    for (Words& layout : layouts) {
      do {
        layout =
            draw_levels(true) + Words{fmt::format("parallel.context={}", draw(1, 2) == 1 ? 1 : draw(2, 4)),
                                      fmt::format("parallel.data={}", draw(1, 3)),
                                      fmt::format("train.threads={}", draw(1, 3))};
        layout.push_back(fmt::format("parallel.expert={}", has(common, "model.experts=6") ? draw(1, 4) : 1));
      } while (!is_possible(layout, seq_len));
    }
  }

  const Workbench bench;
  Words common;
  std::array<Words, 2> layouts;

 private:
  static bool has(const Words& levels, const std::string& level) {
    return std::ranges::count(levels, level) > 0;
  }

  int draw(int least, int most) {
    return least + static_cast<int>(random_.bits(draws_++) % (most - least + 1));
  }

  // Of the layout's factors, or of all the others.
  Words draw_levels(bool of_layout) {
    const std::vector<Refusal> refused = all_refusals();
    for (;;) {
      Words levels;
      for (const Factor& factor : all_factors()) {
        const bool is_off = !factor.needs.empty() && !has(levels, factor.needs.front());
        const std::string& first = factor.levels.front();
        const bool is_drawn_apart = first == "parallel.data=1" || first == "parallel.context=1";
        if (is_off || is_drawn_apart || first.starts_with("parallel.") != of_layout) continue;
        levels.push_back(factor.levels[draw(0, static_cast<int>(factor.levels.size()) - 1)]);
      }
      const auto is_met = [&](const Refusal& pair) {
        return has(levels, pair.first) && has(levels, pair.second);
      };
      if (std::ranges::none_of(refused, is_met)) return levels;
    }
  }

  bool is_possible(const Words& layout, int seq_len) const {
    constexpr int kMostRanks = 8;
    const Mesh mesh = mesh_in(layout);
    return mesh.size() <= kMostRanks && mesh.copies() % mesh.expert == 0 &&
           (!has(layout, "parallel.sequence=true") || seq_len / 4 >= mesh.tensor);
  }

  Random random_;
  uint64_t draws_ = 0;
};

TEST(ExactRuns, HaveTheSameBitsOnAnyTwoLayouts) {
  const uint64_t first = number_in_environment("KERF_EXACT_SEED", 0);
  for (uint64_t seed = first; seed < first + number_in_environment("KERF_EXACT_PAIRS", 16); ++seed) {
    const RandomPair pair(seed, static_cast<int>(number_in_environment("KERF_EXACT_TOKENS", 150)));
    const auto& [one, other] = pair.layouts;
    SCOPED_TRACE(fmt::format("seed {}: {}\none: {}\nother: {}", seed, fmt::join(pair.common, " "),
                             fmt::join(one, " "), fmt::join(other, " ")));
    EXPECT_NO_THROW({
      pair.bench.train("one", mesh_in(one), keys_of(pair.common + one));
      pair.bench.train("other", mesh_in(other), keys_of(pair.common + other) + Words{"run.stop_after=2"});
      pair.bench.train("other", mesh_in(one), keys_of(pair.common + one));
      pair.bench.expect_same_bits("other", "one");
      EXPECT_FALSE(pair.bench.metrics("one").back().contains("skipped"));
    });
  }
}

}  // namespace
}  // namespace kerf::test

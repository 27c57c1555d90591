#include "tests/support/covering.h"

#include <algorithm>
#include <numeric>
#include <sstream>

#include "core/random.h"

namespace kerf::test {
namespace {

// Greedy: each run starts from a pair that has not met, and is the best of several ways to fill in the rest.
class Covering {
 public:
  Covering(const std::vector<Factor>& factors, const std::vector<Refusal>& refusals, uint64_t seed)
      : random_(seed, "covering") {
    for (const Factor& factor : factors) {
      std::vector<size_t>& own = factors_.emplace_back();
      // The level without a name stands for the factor's absence.
      for (const std::string& level : factor.levels + Words(factor.needs.empty() ? 0 : 1)) {
        own.push_back(names_.size());
        names_.push_back(level);
      }
    }
    clash_.assign(names_.size(), std::vector<char>(names_.size()));
    for (const auto& [first, second] : refusals) set(clash_, level_called(first), level_called(second), true);
    for (size_t f = 0; f < factors.size(); ++f) add_clashes(factors_[f], factors[f].needs);
    unmet_ = clash_;
    for (size_t a = 0; a < names_.size(); ++a) {
      for (size_t b = 0; b <= a; ++b) {
        const bool wanted = a != b && !names_[a].empty() && !names_[b].empty();
        set(unmet_, a, b, wanted && !clash_[a][b] && can_finish({a, b}));
      }
    }
  }

  std::vector<Words> runs() {
    std::vector<Words> runs;
    for (Run pair = hardest_pair(); !pair.empty(); pair = hardest_pair()) {
      const Run run = best_run_with(pair);
      for (const size_t a : run) {
        for (const size_t b : run) unmet_[a][b] = 0;
      }
      runs.push_back(names_of(run));
    }
    return runs;
  }

 private:
  using Run = std::vector<size_t>;
  using Table = std::vector<std::vector<char>>;

  static void set(Table& table, size_t a, size_t b, bool value) {
    table[a][b] = table[b][a] = static_cast<char>(value);
  }

  size_t level_called(const std::string& name) const {
    const auto found = std::ranges::find(names_, name);
    ensure(found != names_.end(), "no factor has the level {}", name);
    return found - names_.begin();
  }

  void add_clashes(const Run& levels, const Words& needs) {
    for (const size_t a : levels) {
      for (const size_t b : levels) clash_[a][b] = static_cast<char>(a != b);
    }
    if (needs.empty()) return;
    const size_t first = level_called(needs.front());
    for (const size_t other :
         *std::ranges::find_if(factors_, [&](const Run& f) { return f.back() >= first; })) {
      const bool enables = std::ranges::count(needs, names_[other]) > 0;
      for (const size_t level : levels) set(clash_, level, other, enables == names_[level].empty());
    }
  }

  bool fits(const Run& run, size_t level) const {
    return std::ranges::none_of(run, [&](size_t other) { return clash_[level][other] != 0; });
  }

  bool can_finish(const Run& run) const {
    return std::ranges::all_of(factors_, [&](const Run& levels) {
      return std::ranges::any_of(levels, [&](size_t level) { return fits(run, level); });
    });
  }

  // The level with the most left to meet, and the same among those.
  Run hardest_pair() const {
    const auto left = [&](size_t level) { return std::ranges::count(unmet_[level], 1); };
    Run pair;
    for (size_t a = 0; a < names_.size(); ++a) {
      if (left(a) > (pair.empty() ? 0 : left(pair[0]))) pair = {a};
    }
    for (size_t b = 0; b < names_.size() && !pair.empty(); ++b) {
      if (unmet_[pair[0]][b] != 0 && (pair.size() == 1 || left(b) > left(pair[1]))) pair = {pair[0], b};
    }
    return pair;
  }

  int gain(const Run& run, size_t level) const {
    return std::accumulate(run.begin(), run.end(), 0,
                           [&](int sum, size_t other) { return sum + unmet_[level][other]; });
  }

  Run shuffled(Run items) {
    for (size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[random_.bits(draws_++) % i]);
    return items;
  }

  Run fill_in(Run run) {
    Run order(factors_.size());
    std::iota(order.begin(), order.end(), 0);
    for (const size_t factor : shuffled(order)) {
      if (std::ranges::find_first_of(run, factors_[factor]) != run.end()) continue;
      Run levels = shuffled(factors_[factor]);
      std::ranges::stable_sort(levels, std::greater{}, [&](size_t level) { return gain(run, level); });
      const auto best = std::ranges::find_if(levels, [&](size_t level) {
        Run longer = run;
        longer.push_back(level);
        return fits(run, level) && can_finish(longer);
      });
      if (best == levels.end()) return {};
      run.push_back(*best);
    }
    std::ranges::sort(run);
    return run;
  }

  Run best_run_with(const Run& pair) {
    constexpr int kTries = 30;
    constexpr double kFixedCost = 6;  // of a run, in ranks
    Run best;
    double best_worth = 0;
    for (int i = 0; i < kTries; ++i) {
      const Run run = fill_in(pair);
      const int ranks = mesh_in(names_of(run)).size();
      int met = 0;
      for (const size_t level : run) met += gain(run, level);
      const double worth = ranks == 1 ? met * 1e-6 : met / (kFixedCost + ranks);
      if (worth <= best_worth) continue;
      best = run;
      best_worth = worth;
    }
    ensure(!best.empty(), "found no run with {} and {}", names_[pair[0]], names_[pair[1]]);
    return best;
  }

  Words names_of(const Run& run) const {
    Words names;
    for (const size_t level : run) {
      if (!names_[level].empty()) names.push_back(names_[level]);
    }
    return names;
  }

  Random random_;
  uint64_t draws_ = 0;
  Words names_;
  std::vector<Run> factors_;
  Table clash_;
  Table unmet_;
};

}  // namespace

std::vector<Words> cover_pairs(const std::vector<Factor>& factors, const std::vector<Refusal>& refusals,
                               uint64_t seed) {
  return Covering(factors, refusals, seed).runs();
}

Words keys_of(const Words& levels) {
  Words keys;
  for (const std::string& level : levels) {
    std::istringstream words(level);
    for (std::string key; words >> key;) keys.push_back(key);
  }
  return keys;
}

Mesh mesh_in(const Words& levels) {
  const auto degree = [&](const std::string& key) {
    const auto found = std::ranges::find_if(levels, [&](const std::string& l) { return l.starts_with(key); });
    return found == levels.end() ? 1 : std::stoi(found->substr(key.size()));
  };
  return {degree("parallel.tensor="),
          degree("parallel.pipeline="),
          degree("parallel.data="),
          degree("parallel.context="),
          1,
          degree("parallel.expert=")};
}

}  // namespace kerf::test

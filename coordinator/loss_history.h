#pragma once

#include <deque>
#include <mutex>
#include <set>
#include <vector>

namespace kerf {

// A run's losses, for telling which checkpoints are from before a rise. Any thread may use it.
class LossHistory {
 public:
  // Steps come in order.
  void add(int step, double loss);
  // Losses after that step are also judged by themselves, as other data has another level.
  void mark_new_data(int step);

  // Of the steps of checkpoints, in order: the last at which the loss was still about as low as it has ever
  // been, which is the newest unless it has risen and not recovered.
  std::set<int> last_before_rise(const std::vector<int>& steps) const;

 private:
  struct Level {
    int step;
    float own_loss;
    float loss;    // the recent median, or a spike's own
    float margin;  // within which noise may move that
    bool is_spike;
  };

  bool has_risen(std::vector<Level>::const_iterator level, const Level& lowest) const;

  mutable std::mutex mutex_;
  std::deque<double> recent_;
  std::vector<Level> levels_;
  std::set<int> starts_{0};
};

}  // namespace kerf

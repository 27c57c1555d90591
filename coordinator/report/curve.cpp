#include "coordinator/report/curve.h"

#include <cmath>
#include <utility>

namespace kerf {

void Curve::Bin::absorb(const Bin& later) {
  last = later.last;
  count += later.count;
  if (later.finite == 0) return;
  if (finite == 0 || later.low < low) low = later.low;
  if (finite == 0 || later.high > high) high = later.high;
  finite += later.finite;
  // A sum could overflow.
  mean = std::lerp(mean, later.mean, static_cast<double>(later.finite) / static_cast<double>(finite));
}

void Curve::append(const Bin& bin) {
  if (!bins_.empty() && bins_.back().first >> width_bits_ == bin.first >> width_bits_) {
    bins_.back().absorb(bin);
  } else {
    bins_.push_back(bin);
  }
}

void Curve::add(int64_t step, double value) {
  latest_ = value;
  ++count_;
  append(std::isfinite(value) ? Bin{step, step, 1, 1, value, value, value} : Bin{step, step, 1});
  while (bins_.size() > kMostBins) {
    ++width_bits_;
    for (const Bin& bin : std::exchange(bins_, {})) append(bin);
  }
}

}  // namespace kerf

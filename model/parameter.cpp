#include "model/parameter.h"

#include <algorithm>
#include <numbers>

#include "core/random.h"

namespace kerf {

void draw_initial_weights(const LogicalTensor& tensor, const Slice& slice, uint64_t seed,
                          std::span<float> out) {
  const float mean = tensor.initial_mean;
  const float spread = tensor.initial_std;
  if (spread == 0) {
    std::ranges::fill(out, mean);
    return;
  }
  const Random random(seed, tensor.name);
  const int64_t width = tensor.whole().cols.size();
  for (int64_t row = 0; row < slice.rows.size(); ++row) {
    const std::span<float> values = out.subspan(row * slice.cols.size(), slice.cols.size());
    const int64_t first = (slice.rows.begin + row) * width + slice.cols.begin;
    if (tensor.is_uniform) {
      for (size_t i = 0; i < values.size(); ++i)
        values[i] =
            (static_cast<float>(random.bits(first + i) >> 40) * 0x1p-23F - 1) * std::numbers::sqrt3_v<float>;
    } else {
      random.fill_normal(first, values);
    }
    for (float& value : values) value = mean + spread * value;
  }
}

Range Parameter::rows_of(size_t piece) const {
  Range rows;
  for (size_t i = 0; i <= piece; ++i) rows = {rows.end, rows.end + pieces[i].slice.rows.size()};
  return rows;
}

}  // namespace kerf

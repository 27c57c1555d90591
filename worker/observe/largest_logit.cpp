#include "worker/observe/largest_logit.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "worker/backend/floats.h"

namespace kerf {

LargestLogit::LargestLogit(Device& device, int64_t most_heads)
    : device_(device), slopes_(device.allocate(most_heads * size_of(DType::float32))) {}

LargestLogit::Extremes LargestLogit::attend(const Attention& op, const Frame& frame) const {
  constexpr double kInfinite = std::numeric_limits<double>::infinity();
  device_.run(op, frame);
  std::vector<float> sums(frame[op.lse].size());
  download_floats(device_, frame[op.lse], sums);
  if (!std::ranges::all_of(sums, [](float sum) { return std::isfinite(sum); }))
    return {-kInfinite, kInfinite};
  const auto [least, most] = std::ranges::minmax(sums);
  return {least, most};
}

double LargestLogit::find(const Attention& op, const Frame& frame) const {
  // A query's largest score is at most log(seq_len) below its log-sum-exp, so none is further from 0 than
  // this.
  const Extremes plain = attend(op, frame);
  const double bound = std::max(-plain.least, plain.most) + std::log(op.shape.seq_len + 1);
  if (!std::isfinite(bound)) return bound;

  // A power of two changes no rounding. With scores under 2^22, a kernel's exponents are off by less than 1.
  const float factor = std::ldexp(1.0F, 21 - std::ilogb(bound));
  Attention sharp = op;
  sharp.shape.scale *= factor;
  sharp.shape.cap *= factor;
  sharp.shape.bias_scale *= factor;
  sharp.shape.is_one_off = true;
  Frame sharp_frame = frame;
  if (const Tensor given = frame[op.bias.slopes]) {
    std::vector<float> slopes(given.size());
    download_floats(device_, given, slopes);
    for (float& slope : slopes) slope *= factor;
    sharp_frame.bind(op.bias.slopes, Tensor::dense(slopes_.get(), DType::float32, given.rows, given.cols));
    upload_floats(device_, slopes, sharp_frame[op.bias.slopes]);
  }
  return attend(sharp, sharp_frame).most / factor;
}

}  // namespace kerf

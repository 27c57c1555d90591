#include "worker/optim/exact_gradient.h"

#include <cmath>
#include <numeric>

namespace kerf {

ExactGradient::ExactGradient(Device& device, const ParameterStore& store, int64_t elements)
    : device_(device), store_(store), limbs_(elements), totals_(device.allocate(sizeof limbs_.rounders)) {}

void ExactGradient::round() const {
  if (store_.gradient_sums().size() == 0) return;
  Frame frame(2);
  frame.bind(0, store_.gradient_sums());
  frame.bind(1, store_.all_gradients());
  device_.run(RoundSum{0, 1, Grid::parameters}, frame);
  device_.zero(store_.gradient_sums());
}

double ExactGradient::find_squares(std::span<const Holding> owned, Transport& transport, Group group) const {
  const Tensor totals = Tensor::dense(totals_.get(), DType::float64, 1, SquareLimbs::kCount);
  device_.zero(totals);
  for (const Holding& holding : owned)
    device_.add_squares_exactly(store_.part(store_.all_gradients(), holding), limbs_, totals);
  transport.wait(transport.start_all_reduce(group, totals, totals));
  std::array<double, SquareLimbs::kCount> sums{};
  device_.download(totals, sums.data());
  return sums.front() < kMostUnits * SquareLimbs::kFirstUnit
             ? std::accumulate(sums.rbegin(), sums.rend(), 0.0)
             : std::nan("");
}

}  // namespace kerf

#include "parallel/mpi/collective.h"

#include <type_traits>

namespace kerf {
namespace {

template <class T>
void add_as(std::byte* total, const std::byte* left, const std::byte* right, int64_t bytes) {
  T* out = reinterpret_cast<T*>(total);
  const T* a = reinterpret_cast<const T*>(left);
  const T* b = reinterpret_cast<const T*>(right);
  const int64_t count = bytes / int64_t{sizeof(T)};
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (std::is_same_v<T, uint16_t>) {
      out[i] = to_bfloat16(from_bfloat16(a[i]) + from_bfloat16(b[i]));
    } else {
      out[i] = a[i] + b[i];
    }
  }
}

}  // namespace

Collective Collective::all_reduce(DType dtype, const std::byte* in, std::byte* out, int64_t count,
                                  Membership place) {
  std::vector<int64_t> cuts(place.members + 1);
  for (int i = 0; i < place.members; ++i) cuts[i + 1] = share(count, place.members, i).end * size_of(dtype);
  std::byte* own = out + cuts[place.member];
  return {dtype, in, own, out, std::move(cuts)};
}

int64_t Collective::rounds(int64_t piece_bytes) const {
  if (is_small_all_reduce()) return 1;
  int64_t largest = 0;
  for (size_t i = 1; i < cuts.size(); ++i) largest = std::max(largest, cuts[i] - cuts[i - 1]);
  return ceil_div(largest, piece_bytes);
}

Range Collective::piece(int owner, int64_t round, int64_t piece_bytes) const {
  const int64_t end = cuts[owner + 1];
  const int64_t begin = std::min(end, cuts[owner] + round * piece_bytes);
  return {begin, std::min(end, begin + piece_bytes)};
}

void Collective::add(std::byte* total, const std::byte* left, const std::byte* right,
                     int64_t count_bytes) const {
  if (dtype == DType::bfloat16) return add_as<uint16_t>(total, left, right, count_bytes);
  (dtype == DType::float64 ? add_as<double> : add_as<float>)(total, left, right, count_bytes);
}

}  // namespace kerf

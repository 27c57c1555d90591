#include "worker/state/checksums.h"

#include <fmt/format.h>

#include "core/checksum.h"

namespace kerf {

Checksums::Checksums(Device& device, int64_t count)
    : device_(device),
      memory_(device.allocate(count * size_of(DType::int32))),
      totals_(Tensor::dense(memory_.get(), DType::int32, count, 1)) {}

void add_checksum(Device& device, const Piece& piece, const Tensor& values, const Tensor& total) {
  const auto& [tensor, slice] = piece;
  const int64_t cols = tensor.whole().cols.size();
  const auto first =
      static_cast<uint32_t>(checksum_of(tensor.name) + slice.rows.begin * cols + slice.cols.begin);
  device.add_checksum(
      {values.cols == cols ? Tensor::dense(values.data, values.dtype, 1, values.size()) : values, first,
       static_cast<uint32_t>(cols), total});
}

std::vector<uint32_t> Checksums::read() const {
  std::vector<uint32_t> sums(totals_.rows);
  if (!sums.empty()) device_.download(totals_, sums.data());
  return sums;
}

std::string digest_text(uint32_t checksum) {
  return fmt::format("{:08x}", checksum);
}

std::string sum_of_digests(const std::string& one, const std::string& other) {
  return digest_text(static_cast<uint32_t>(std::stoul(one, nullptr, 16) + std::stoul(other, nullptr, 16)));
}

}  // namespace kerf

#include "data/digest.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>

#include "core/checksum.h"

namespace kerf {
namespace {

__extension__ using Wide = unsigned __int128;

constexpr uint64_t kDigestModulus = (uint64_t{1} << 61) - 1;
constexpr uint64_t kDigestBase = 0x0e3779b97f4a7c15;
constexpr size_t kDigestBlock = 256;  // ids whose terms are summed before a reduction
constexpr int64_t kMostForeignTokens = int64_t{1} << 28;

constexpr uint64_t times(uint64_t left, uint64_t right) {
  return static_cast<uint64_t>(Wide{left} * right % kDigestModulus);
}

constexpr auto kDigestPowers = [] {
  std::array<uint64_t, kDigestBlock + 1> powers{1};
  for (size_t i = 1; i < powers.size(); ++i) powers[i] = times(powers[i - 1], kDigestBase);
  return powers;
}();

std::string read_digest(const TokenSource& tokens, const std::function<void()>& check_stop) {
  constexpr int64_t kTokensAtOnce = 1 << 17;
  IdDigest digest;
  std::vector<int64_t> wide;
  std::vector<int32_t> ids;
  for (int64_t first = 0; first < tokens.size(); first += kTokensAtOnce) {
    check_stop();
    wide.resize(std::min(kTokensAtOnce, tokens.size() - first));
    tokens.read(first, wide);
    ids.assign(wide.begin(), wide.end());
    digest.add(ids);
  }
  return digest.text();
}

}  // namespace

IdDigest::IdDigest(const std::string& text, int64_t count)
    : sum_(std::strtoull(text.c_str(), nullptr, 16) % kDigestModulus) {
  for (uint64_t square = kDigestBase; count > 0; count /= 2, square = times(square, square)) {
    if (count % 2 != 0) power_ = times(power_, square);
  }
}

void IdDigest::add(std::span<const int32_t> ids) {
  while (!ids.empty()) {
    const size_t count = std::min(kDigestBlock, ids.size());
    Wide sum = 0;
    for (size_t i = 0; i < count; ++i) sum += Wide{kDigestPowers[i]} * static_cast<uint32_t>(ids[i]);
    IdDigest block;
    block.sum_ = static_cast<uint64_t>(sum % kDigestModulus);
    block.power_ = kDigestPowers[count];
    add(block);
    ids = ids.subspan(count);
  }
}

void IdDigest::add(const IdDigest& later) {
  sum_ = (sum_ + times(power_, later.sum_)) % kDigestModulus;
  power_ = times(power_, later.power_);
}

std::string IdDigest::text() const {
  return to_hexadecimal(sum_);
}

std::string digest_training_data(std::span<const DigestibleFile> files,
                                 google::protobuf::RepeatedPtrField<proto::FileDigest>& file_digests,
                                 const std::function<void()>& check_stop) {
  std::map<std::string, std::string> known;
  for (const proto::FileDigest& file : file_digests) known[file.mark()] = file.digest();
  file_digests.Clear();
  int64_t foreign = 0;
  for (const DigestibleFile& file : files) foreign += file.is_prepared ? 0 : file.tokens->size();

  // Files that are passed over still count by their length, so that a change in the others shows.
  const bool reads_foreign = foreign <= kMostForeignTokens;
  IdDigest whole;
  for (const DigestibleFile& file : files) {
    std::string digest = file.digest;
    if (digest.empty() && (file.is_prepared || reads_foreign)) {
      const auto found = known.find(file.mark);
      digest = found != known.end() ? found->second : read_digest(*file.tokens, check_stop);
      if (!file.mark.empty()) {
        proto::FileDigest& entry = *file_digests.Add();
        entry.set_mark(file.mark);
        entry.set_digest(digest);
      }
    }
    whole.add(IdDigest(digest, file.tokens->size()));
  }
  return whole.text();
}

}  // namespace kerf

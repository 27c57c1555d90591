#include "checkpoint/shard_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "checkpoint/damage.h"
#include "checkpoint/hdf5_draft.h"
#include "core/checksum.h"

namespace kerf {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kWordBytes = sizeof(uint64_t);
// For one system call: enough for the file system to work well, and still in the cache for the hash.
constexpr int64_t kRunValues = 16 * kBlockValues;
// A dataset's entry in the table has the checksum of its name and its number of values, then its blocks'.
constexpr size_t kEntryHead = 2;
constexpr std::string_view kForeignShard = "it is the shard of another rank, step or run";

// It ends the file's first bytes, which are HDF5's as far as it needs them.
struct Seal {
  static constexpr std::array<char, 8> kMark{'K', 'E', 'R', 'F', 'S', 'E', 'A', 'L'};

  std::array<char, 8> mark{};
  Range table;  // in bytes. The values come before it, and the rest of HDF5's bytes after it
  int64_t file_bytes = 0;
  uint64_t checksum = 0;  // of all the file but this and the values
};

constexpr int64_t kValuesAt = 512;
constexpr int64_t kSealAt = kValuesAt - sizeof(Seal);
constexpr int64_t kSealChecksumAt = kValuesAt - kWordBytes;

template <class T>
std::string_view bytes_of(std::span<T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

std::span<const float> block_in(std::span<const float> values, int64_t index) {
  const Range range = block(std::ssize(values), kBlockValues, index);
  return values.subspan(range.begin, range.size());
}

Seal read_seal(const File& file) {
  Seal seal;
  if (file.size() >= kValuesAt) file.read_at(kSealAt, std::as_writable_bytes(std::span(&seal, 1)));
  return seal;
}

Seal checked_seal(const File& file) {
  const Seal seal = read_seal(file);
  const int64_t size = file.size();
  if (size < kValuesAt) throw DamagedFile(file.path(), fmt::format("it is cut short, at {} bytes", size));
  if (seal.mark != Seal::kMark) throw DamagedFile(file.path(), "it does not begin as a shard does");
  if (size != seal.file_bytes) {
    throw DamagedFile(file.path(),
                      fmt::format("it is {}, at {} bytes instead of {}",
                                  size < seal.file_bytes ? "cut short" : "too long", size, seal.file_bytes));
  }
  if (seal.table.end < seal.table.begin || !Range{kValuesAt, size}.contains(seal.table) ||
      checksum_in_file(file, {{0, kSealChecksumAt}, {seal.table.begin, size}}) != seal.checksum) {
    throw DamagedFile(file.path(), "its structure does not match its checksum");
  }
  return seal;
}

}  // namespace

ShardFileWriter::ShardFileWriter(const fs::path& path)
    : file_(path, File::Mode::replace), unsent_{0, kValuesAt} {
  file_.write(std::string(kValuesAt, '\0'));
}

void ShardFileWriter::write(const std::string& dataset, const std::vector<int64_t>& shape,
                            std::span<const float> values) {
  begin(dataset, shape);
  append(values);
}

void ShardFileWriter::begin(const std::string& dataset, const std::vector<int64_t>& shape) {
  datasets_.push_back({dataset, shape, unsent_.end});
  table_.insert(table_.end(), {checksum_of(dataset),
                               std::accumulate(shape.begin(), shape.end(), uint64_t{1}, std::multiplies{})});
}

void ShardFileWriter::append(std::span<const float> values) {
  while (!values.empty()) {
    const auto part = values.first(std::min<size_t>(values.size(), kRunValues));
    values = values.subspan(part.size());
    for (int64_t index = 0; index * kBlockValues < std::ssize(part); ++index)
      table_.push_back(checksum_of(block_in(part, index)));
    file_.write(bytes_of(part));
    unsent_.end += std::ssize(part) * kFloatBytes;
    // The disk works while the rest is hashed and copied. Only a hint: a failure shows at the sync.
    if (constexpr int64_t kSendBytes = 8 << 20; unsent_.size() >= kSendBytes) {
      const int64_t end =
          unsent_.end / kSendBytes * kSendBytes;  // a page that is being sent cannot be added to
      ::sync_file_range(file_.descriptor(), unsent_.begin, end - unsent_.begin, SYNC_FILE_RANGE_WRITE);
      // What is on disk by now leaves the page cache, whose pages then serve again instead of fresh ones.
      if (unsent_.begin > 0) ::posix_fadvise(file_.descriptor(), 0, unsent_.begin, POSIX_FADV_DONTNEED);
      unsent_.begin = end;
    }
  }
}

std::string ShardFileWriter::finish() {
  const std::string_view table = bytes_of(std::span(table_));
  Seal seal{.mark = Seal::kMark, .table = Range{0, std::ssize(table)}.shifted(unsent_.end)};
  Hdf5Draft draft({kSealAt, seal.table.end});
  for (const auto& [name, shape, offset] : datasets_)
    draft.add(name, Hdf5Draft::Type::float32, shape, offset);
  if (!table.empty())
    draft.add("/checksums", Hdf5Draft::Type::uint64, {std::ssize(table_)}, seal.table.begin);
  const std::string structure = draft.finish();

  const std::string tail = std::string(table) + structure.substr(kSealAt);
  seal.file_bytes = seal.table.begin + std::ssize(tail);
  const auto head = [&] { return structure.substr(0, kSealAt).append(bytes_of(std::span(&seal, 1))); };
  seal.checksum = checksum_of(head().substr(0, kSealChecksumAt) + tail);
  file_.write(tail);
  ensure(::lseek(file_.descriptor(), 0, SEEK_SET) == 0, "cannot seek in {}", file_.path().string());
  file_.write(head());
  file_.sync();
  return to_hexadecimal(seal.checksum);
}

ShardFileReader::ShardFileReader(fs::path path) : path_(std::move(path)) {
  require_file(path_);
  const File& file = file_.emplace(path_, File::Mode::read);
  const Seal seal = checked_seal(file);
  checksum_ = seal.checksum;
  table_.resize(seal.table.size() / kWordBytes);
  file.read_at(seal.table.begin, std::as_writable_bytes(std::span(table_)));

  int64_t offset = kValuesAt;
  for (std::span<const uint64_t> rest = table_; rest.size() > kEntryHead;) {
    const auto values = static_cast<int64_t>(rest[1]);
    if (values < 1 || values > (seal.table.begin - offset) / kFloatBytes) break;
    const size_t words = kEntryHead + ceil_div(values, kBlockValues);
    if (words > rest.size()) break;
    const auto entry = rest.first(words);
    datasets_[entry[0]] = {offset, values, entry.subspan(kEntryHead), checksum_of(entry)};
    offset += values * kFloatBytes;
    rest = rest.subspan(words);
  }
  if (offset != seal.table.begin) throw DamagedFile(path_, "its table of checksums does not fit its values");
}

bool ShardFileReader::recognises(const fs::path& path) {
  return read_seal(File(path, File::Mode::read)).mark == Seal::kMark;
}

void ShardFileReader::expect(const std::string& checksum) const {
  if (to_hexadecimal(checksum_) != checksum)
    throw DamagedFile(path_, fmt::format("{}: the manifest has another checksum for it", kForeignShard));
}

const ShardFileReader::Dataset& ShardFileReader::find(const std::string& name,
                                                      const std::string* checksum) const {
  const auto found = datasets_.find(checksum_of(name));
  if (found != datasets_.end() &&
      (checksum == nullptr || *checksum == to_hexadecimal(found->second.checksum)))
    return found->second;
  throw DamagedFile(path_, fmt::format("{}, and lacks the {} that the manifest lists", kForeignShard, name));
}

void ShardFileReader::read_blocks(const Dataset& dataset, int64_t first, std::span<float> out) {
  if (!file_) file_.emplace(path_, File::Mode::read);
  file_->read_at(dataset.offset + first * kFloatBytes, std::as_writable_bytes(out));
  for (int64_t done = 0; done < std::ssize(out); done += kBlockValues) {
    const std::span<const float> values = block_in(out, done / kBlockValues);
    if (checksum_of(values) == dataset.blocks[(first + done) / kBlockValues]) continue;
    const Range bytes =
        Range{0, std::ssize(values)}.shifted(first + done).scaled(kFloatBytes).shifted(dataset.offset);
    throw DamagedFile(path_, fmt::format("the values in bytes {} to {} do not match their checksum",
                                         bytes.begin, bytes.end));
  }
}

void ShardFileReader::read(const Dataset& dataset, int64_t first, std::span<float> out) {
  const int64_t end = first + std::ssize(out);
  if (!Range{0, dataset.values}.contains(Range{first, end}))
    throw DamagedFile(path_, "a dataset is smaller than the manifest says");
  const int64_t end_of_whole_blocks = end == dataset.values ? end : end / kBlockValues * kBlockValues;
  for (int64_t at = first; at < end;) {
    const int64_t index = at / kBlockValues;
    const Range whole = block(dataset.values, kBlockValues, index);
    if (at == whole.begin && whole.end <= end) {
      const int64_t count = std::min(kRunValues, end_of_whole_blocks - at);
      read_blocks(dataset, at, out.subspan(at - first, count));
      at += count;
      continue;
    }
    if (staged_block_ != &dataset.blocks[index]) {
      staged_block_ = nullptr;
      staged_.resize(whole.size());
      read_blocks(dataset, whole.begin, staged_);
      staged_block_ = &dataset.blocks[index];
    }
    const int64_t count = std::min(whole.end, end) - at;
    std::copy_n(&staged_[at - whole.begin], count, &out[at - first]);
    at += count;
  }
}

void ShardFileReader::verify() {
  std::map<int64_t, const Dataset*> in_order;
  for (const auto& [name, dataset] : datasets_) in_order[dataset.offset] = &dataset;
  std::vector<float> values;
  for (const auto& [offset, dataset] : in_order) {
    for (int64_t first = 0; first < dataset->values; first += kRunValues) {
      values.resize(std::min(kRunValues, dataset->values - first));
      read_blocks(*dataset, first, values);
    }
  }
}

void ShardFileReader::rest() {
  file_.reset();
  staged_ = std::vector<float>();
  staged_block_ = nullptr;
}

}  // namespace kerf

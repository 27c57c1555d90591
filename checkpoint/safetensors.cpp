#include "checkpoint/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "core/git_lfs.h"
#include "core/input_limits.h"

// The format: a little-endian u64, that many bytes of JSON, then the tensors at the offsets that the JSON
// gives.

namespace kerf {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kMostHeaderBytes = 100'000'000;  // the format's own limit
constexpr size_t kMostAxes = 64;

struct Spelling {
  DType dtype;
  std::string_view text;
};
constexpr std::array<Spelling, 3> kSpellings{
    {{DType::float32, "F32"}, {DType::float16, "F16"}, {DType::bfloat16, "BF16"}}};

int64_t count_of(const std::vector<int64_t>& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
}

template <class T>
std::string_view as_text(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

// The library would take -1, 1.5 and true for sizes too.
std::vector<int64_t> read_sizes(const Json& entry, const std::string& name, const char* key) {
  const auto is_size = [](const Json& value) {
    return value.is_number_unsigned() && std::in_range<int64_t>(value.get<uint64_t>());
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || list->size() > kMostAxes ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    throw InputError("{} has no list of at most {} whole numbers for its {}", name, kMostAxes, key);
  }
  return *list;
}

// Its bytes are counted from the start of the data.
SafetensorsReader::Entry read_header_entry(const Json& entry, const std::string& name) {
  const std::vector<int64_t> offsets = read_sizes(entry, name, "data_offsets");
  if (offsets.size() != 2 || offsets[1] < offsets[0])
    throw InputError("the data_offsets of {} are not a start and an end", name);
  std::vector<int64_t> shape = read_sizes(entry, name, "shape");
  int64_t room = std::numeric_limits<int64_t>::max() / size_of(DType::float32);
  for (const int64_t size : shape) room /= std::max<int64_t>(size, 1);
  if (room == 0) throw InputError("the shape of {} is too large for any file", name);
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) throw InputError("{} has no dtype", name);
  return {*dtype, std::move(shape), {offsets[0], offsets[1]}};
}

std::map<std::string, SafetensorsReader::Entry> read_header_entries(const std::string& text) {
  check_json_nesting(text);
  Json header;
  try {
    header = Json::parse(text);
  } catch (const Json::exception& failure) {
    throw InputError("{}", printable(failure.what()));
  }
  if (!header.is_object()) throw InputError("it is not a JSON object");
  std::map<std::string, SafetensorsReader::Entry> entries;
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") entries[name] = read_header_entry(entry, printable(name));
  }
  return entries;
}

}  // namespace

SafetensorsReader::SafetensorsReader(const fs::path& path) : file_(path, File::Mode::read) {
  refuse_lfs_pointer(path);
  const int64_t size = file_.size();
  uint64_t length = 0;
  file_.read_at(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > kMostHeaderBytes || length + sizeof(length) > static_cast<uint64_t>(size)) {
    throw InputError("{} is not a safetensors file; was it downloaded whole?", path.string());
  }
  std::string text(length, '\0');
  file_.read_at(sizeof(length), std::as_writable_bytes(std::span(text)));
  const auto data_start = static_cast<int64_t>(sizeof(length) + length);
  try {
    entries_ = read_header_entries(text);
  } catch (const InputError& fault) {
    throw InputError("{} has a broken header: {}", path.string(), fault.what());
  }
  for (auto& [name, entry] : entries_) {
    if (entry.bytes.end > size - data_start)
      throw InputError("{} is cut short: {} lies past its end", path.string(), printable(name));
    entry.bytes = entry.bytes.shifted(data_start);
  }
}

DType SafetensorsReader::dtype_of(const std::string& name) const {
  const std::string& text = entries_.at(name).dtype;
  const auto* spelling = std::ranges::find(kSpellings, text, &Spelling::text);
  if (spelling != kSpellings.end()) return spelling->dtype;
  throw InputError("{}: {} is {}, and kerf reads F32, F16 and BF16", path().string(), printable(name),
                   printable(text));
}

void SafetensorsReader::check(const std::string& name, const std::vector<int64_t>& shape) const {
  const Entry& entry = entries_.at(name);
  if (entry.shape != shape) {
    throw InputError("{}: {} has the shape [{}], but config.json implies [{}]", path().string(), name,
                     fmt::join(entry.shape, ", "), fmt::join(shape, ", "));
  }
  if (entry.bytes.size() != count_of(shape) * size_of(dtype_of(name))) {
    throw InputError("{}: the bytes of {} do not match its shape", path().string(), printable(name));
  }
}

void SafetensorsReader::read(const std::string& name, const Slice& slice, std::span<float> out) const {
  const Entry& entry = entries_.at(name);
  const DType dtype = dtype_of(name);
  const int64_t width = entry.shape.size() == 1 ? 1 : entry.shape.back();
  // Whole rows lie together in the file, and parts of rows do not.
  const int64_t run = slice.cols.size() == width ? slice.size() : slice.cols.size();
  std::vector<uint16_t> halves(dtype == DType::float32 ? 0 : run);
  for (int64_t done = 0; done < slice.size(); done += run) {
    const int64_t element = (slice.rows.begin + done / slice.cols.size()) * width + slice.cols.begin;
    const std::span<float> values = out.subspan(done, run);
    file_.read_at(
        entry.bytes.begin + element * size_of(dtype),
        halves.empty() ? std::as_writable_bytes(values) : std::as_writable_bytes(std::span(halves)));
    std::ranges::transform(halves, values.begin(), dtype == DType::float16 ? from_float16 : from_bfloat16);
  }
}

SafetensorsWriter::SafetensorsWriter(const fs::path& path, const std::vector<Entry>& entries, DType dtype)
    : file_(path) {
  ensure(dtype == DType::float32 || dtype == DType::bfloat16, "cannot write {}", name_of(dtype));
  Json header{{"__metadata__", {{"format", "pt"}}}};
  Range bytes;
  for (const auto& [name, shape, stays_float32] : entries) {
    const DType own = stays_float32 ? DType::float32 : dtype;
    bytes = {bytes.end, bytes.end + count_of(shape) * size_of(own)};
    header[name] = {{"dtype", std::ranges::find(kSpellings, own, &Spelling::dtype)->text},
                    {"shape", shape},
                    {"data_offsets", {bytes.begin, bytes.end}}};
    if (!bytes.empty()) missing_.emplace_back(own, count_of(shape));
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), 8), ' ');  // so that the data is aligned
  const uint64_t length = text.size();
  file_.write(as_text(std::span(&length, 1)));
  file_.write(text);
}

void SafetensorsWriter::append(std::span<const float> values) {
  while (!values.empty()) {
    ensure(!missing_.empty(), "a safetensors file is given too many values");
    auto& [dtype, count] = missing_.front();
    const std::span<const float> part = values.first(std::min<size_t>(count, values.size()));
    std::vector<uint16_t> halves(dtype == DType::float32 ? 0 : part.size());
    std::ranges::transform(part.first(halves.size()), halves.begin(), to_bfloat16);
    file_.write(halves.empty() ? as_text(part) : as_text<uint16_t>(halves));
    values = values.subspan(part.size());
    count -= std::ssize(part);
    if (count == 0) missing_.pop_front();
  }
}

void SafetensorsWriter::commit() {
  ensure(missing_.empty(), "a safetensors file lacks values");
  file_.commit();
}

}  // namespace kerf

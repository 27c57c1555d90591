#include "data/npy_header.h"

#include <charconv>

#include "core/error.h"
#include "core/input_limits.h"

// A magic word, a version, a length, and then a Python dict such as
// {'descr': '<u2', 'fortran_order': False, 'shape': (1000,), }
namespace kerf {
namespace {

constexpr std::array<char, 6> kNpyMagic{'\x93', 'N', 'U', 'M', 'P', 'Y'};
constexpr int64_t kLongestNpyHeader = 1 << 16;

// What follows the key, between the two marks. Empty if it is not there.
std::string_view npy_value(std::string_view dict, std::string_view key, std::string_view opens,
                           std::string_view closes) {
  const size_t name = dict.find(fmt::format("'{}'", key));
  const size_t begin =
      dict.find_first_of(opens, name == std::string_view::npos ? name : name + key.size() + 2);
  if (begin == std::string_view::npos) return {};
  return dict.substr(begin + 1, dict.find_first_of(closes, begin + 1) - begin - 1);
}

std::optional<IdType> npy_type(std::string_view descr) {
  if (descr == "|u1") return IdType{1, false};
  for (const int64_t bytes : {2, 4, 8}) {
    if (descr == fmt::format("<u{}", bytes)) return IdType{bytes, false};
    if (descr == fmt::format("<i{}", bytes)) return IdType{bytes, true};
  }
  return std::nullopt;
}

std::vector<int64_t> npy_shape(std::string_view tuple) {
  std::vector<int64_t> shape;
  for (size_t at = 0; (at = tuple.find_first_of("0123456789", at)) != std::string_view::npos;)
    at = std::from_chars(&tuple[at], tuple.data() + tuple.size(), shape.emplace_back(-1)).ptr - tuple.data();
  return shape;
}

}  // namespace

bool has_npy_header(const SteadyFile& file) {
  return file.size() >= 12 && file.load<std::array<char, 6>>(0) == kNpyMagic;
}

NpyHeader read_npy_header(const SteadyFile& file) {
  const std::string path = file.path().string();
  if (!has_npy_header(file)) {
    throw InputError(
        "{} has no NumPy header; if it is bare ids, as a memmap is, set data.format to uint16 or uint32",
        path);
  }
  const bool is_version_1 = file.load<uint8_t>(6) == 1;
  const int64_t begin = is_version_1 ? 10 : 12;
  const int64_t length = is_version_1 ? file.load<uint16_t>(8) : file.load<uint32_t>(8);
  if (length > kLongestNpyHeader)
    throw InputError("{} has a NumPy header of {} bytes; it is damaged", path, length);
  std::string dict(length, '\0');
  file.read_at(begin, std::as_writable_bytes(std::span(dict)));

  const std::string_view descr = npy_value(dict, "descr", "'", "'");
  const std::optional<IdType> type = npy_type(descr);
  if (!type) {
    throw InputError(
        "{} holds values of the type '{}', and token ids are little-endian integers; save them as uint32",
        path, printable(descr, 40));
  }
  const std::vector<int64_t> shape = npy_shape(npy_value(dict, "shape", "(", ")"));
  if (shape.size() > 1 && npy_value(dict, "fortran_order", ":", ",}").find("False") == std::string_view::npos)
    throw InputError("{} is stored column by column; save numpy.ascontiguousarray of it", path);
  int64_t described = type->bytes;
  bool fits = !shape.empty();
  for (const int64_t size : shape)
    fits = fits && size >= 0 && !__builtin_mul_overflow(described, size, &described);
  if (!fits || described != file.size() - begin - length)
    throw InputError("{} has {} bytes, which its header does not describe; it is cut short or damaged", path,
                     file.size());
  return {*type, begin + length};
}

}  // namespace kerf

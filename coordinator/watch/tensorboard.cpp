#include "coordinator/watch/tensorboard.h"

#include <fmt/core.h>

#include <array>
#include <chrono>
#include <cstring>
#include <fstream>
#include <utility>
#include <vector>

#include "proto/tensorboard.pb.h"

// A record is its length as a u64, that length's checksum, an event, and the event's checksum.
namespace kerf {
namespace {

constexpr std::string_view kEventFilePrefix = "events.out.tfevents.";
constexpr std::string_view kOwnEventFileMark = ".kerf-";
constexpr uint64_t kLongestEvent = 1 << 24;

// CRC-32C, masked as TensorFlow does.
uint32_t record_checksum(std::string_view bytes) {
  static constexpr auto kRemainders = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      table[byte] = byte;
      for (int bit = 0; bit < 8; ++bit) table[byte] = (table[byte] >> 1) ^ (table[byte] & 1) * 0x82f63b78;
    }
    return table;
  }();
  uint32_t crc = ~0U;
  for (const char byte : bytes) crc = (crc >> 8) ^ kRemainders[(crc ^ static_cast<uint8_t>(byte)) & 0xff];
  return ((~crc >> 15) | (~crc << 17)) + 0xa282ead8;
}

template <class Number>
std::string bytes_of_number(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string with_checksum(const std::string& bytes) {
  return bytes + bytes_of_number(record_checksum(bytes));
}

std::string record_of(const proto::BoardEvent& event) {
  const std::string bytes = event.SerializeAsString();
  return with_checksum(bytes_of_number(uint64_t{bytes.size()})) + with_checksum(bytes);
}

std::optional<std::string> read_checked(std::istream& records, uint64_t size) {
  std::string bytes(size, '\0');
  uint32_t checksum = 0;
  records.read(bytes.data(), std::ssize(bytes)).read(reinterpret_cast<char*>(&checksum), sizeof checksum);
  if (!records || checksum != record_checksum(bytes)) return std::nullopt;
  return bytes;
}

// Up to the last whole record of a kept step.
void cut_event_file(const fs::path& path, int last_kept_step) {
  std::ifstream records(path, std::ios::binary);
  if (!records) return;
  std::streamoff kept = 0;
  proto::BoardEvent event;
  while (const auto length = read_checked(records, sizeof(uint64_t))) {
    uint64_t size = 0;
    std::memcpy(&size, length->data(), sizeof size);
    const auto bytes = size <= kLongestEvent ? read_checked(records, size) : std::nullopt;
    if (!bytes || !event.ParseFromString(*bytes) || event.step() > last_kept_step) break;
    if (event.has_summary()) kept = records.tellg();
  }
  if (records.bad()) return;
  kept > 0 ? fs::resize_file(path, kept) : void(fs::remove(path));
}

// Each number of a message, under its field's name.
void add_scalars(const google::protobuf::Message& message, const std::string& prefix,
                 const std::string& suffix, proto::BoardSummary& summary) {
  using google::protobuf::FieldDescriptor;
  const auto& get = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  get.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const bool is_real = field->cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE;
    if (!is_real && field->cpp_type() != FieldDescriptor::CPPTYPE_INT64) continue;
    proto::BoardScalar& scalar = *summary.add_value();
    scalar.set_tag(fmt::format("{}{}{}", prefix, field->name(), suffix));
    scalar.set_simple_value(is_real ? static_cast<float>(get.GetDouble(message, field))
                                    : static_cast<float>(get.GetInt64(message, field)));
  }
}

}  // namespace

TensorBoard::TensorBoard(fs::path folder, int last_kept_step) : folder_(std::move(folder)) {
  backlog_.add([this, last_kept_step] {
    std::error_code absent;
    for (const fs::path& path : std::vector<fs::path>(fs::directory_iterator(folder_, absent), {})) {
      const std::string name = path.filename();
      if (name.starts_with(kEventFilePrefix) && name.find(kOwnEventFileMark) != std::string::npos)
        cut_event_file(path, last_kept_step);
    }
  });
}

void TensorBoard::append(const proto::StepReport& row) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  backlog_.add([this, row, now] { write(row, now.count()); });
}

void TensorBoard::write(const proto::StepReport& row, double time) {
  proto::BoardEvent event;
  event.set_wall_time(time);
  std::string records;
  if (!file_) {
    make_folder(folder_);
    // Readers take the files in the order of their names.
    file_.emplace(folder_ / fmt::format("{}{:010}{}{:08}", kEventFilePrefix, static_cast<int64_t>(time),
                                        kOwnEventFileMark, row.step()),
                  File::Mode::replace);
    event.set_file_version("brain.Event:2");
    records = record_of(event);
    // For a TensorBoard that had read the dropped steps already.
    event.set_step(row.step());
    event.mutable_session_log()->set_status(1);
    records += record_of(event);
  }
  event.set_step(row.step());
  proto::BoardSummary& summary = *event.mutable_summary();
  add_scalars(row, "", "", summary);
  add_scalars(row.seconds(), "seconds/", "", summary);
  for (const proto::LayerReport& part : row.layers())
    add_scalars(part, "by_layer_", "/" + part.name(), summary);
  for (const proto::RouterReport& router : row.routers())
    add_scalars(router, "by_layer_experts_", fmt::format("/layers.{}", router.layer()), summary);
  try {
    file_->write(records + record_of(event));
  } catch (const std::exception&) {
    // Nothing after half a record could be read, so the next step starts another file.
    const fs::path path = file_->path();
    file_.reset();
    cut_event_file(path, row.step() - 1);
  }
}

}  // namespace kerf

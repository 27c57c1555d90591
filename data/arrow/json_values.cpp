#include "data/arrow/json_values.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/visit_array_inline.h>
#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <algorithm>
#include <cmath>

namespace kerf {
namespace {

using JsonWriter = rapidjson::Writer<rapidjson::StringBuffer>;

// Writes one element of an array.
struct ValueWriter {
  JsonWriter& json;
  int64_t index;

  void write(const arrow::Array& array, int64_t element) const {
    ValueWriter inner{json, element};
    if (array.IsNull(element) || !arrow::VisitArrayInline(array, &inner).ok()) json.Null();
  }
  void write_text(std::string_view text) const {
    json.String(text.empty() ? "" : text.data(), static_cast<unsigned>(text.size()));
  }

  template <class Array>
  arrow::Status Visit(const Array& array) const {  // NOLINT(readability-identifier-naming): Arrow's hook
    using Type = typename Array::TypeClass;
    if constexpr (std::is_same_v<Type, arrow::BooleanType>) {
      json.Bool(array.Value(index));
    } else if constexpr (arrow::is_unsigned_integer(Type::type_id)) {
      json.Uint64(array.Value(index));
    } else if constexpr (arrow::is_signed_integer(Type::type_id)) {
      json.Int64(array.Value(index));
    } else if constexpr (Type::type_id == arrow::Type::FLOAT || Type::type_id == arrow::Type::DOUBLE) {
      std::isfinite(array.Value(index)) ? json.Double(array.Value(index)) : json.Null();
    } else if constexpr (requires { Type::is_utf8; }) {
      write_text(array.GetView(index));
    } else if constexpr (requires { array.value_offset(index), array.values()->length(); }) {
      write_list(array);
    } else if constexpr (requires { write_nested(array); }) {
      write_nested(array);
    } else {
      write_other(array);
    }
    return arrow::Status::OK();
  }

  // Arrow's JSON reader makes a timestamp of a string such as 2024-05-01, and so it is written that way
  // again.
  void write_other(const arrow::Array& array) const {
    std::string text = array.GetScalar(index).ValueOrDie()->ToString();
    if (arrow::is_decimal(array.type_id()) || array.type_id() == arrow::Type::HALF_FLOAT) {
      json.RawValue(text.data(), text.size(), rapidjson::kNumberType);
      return;
    }
    if (array.type_id() == arrow::Type::TIMESTAMP) {
      std::ranges::replace(text, ' ', 'T');
      const size_t dot = text.find('.');  // Parquet has no whole seconds
      if (dot != std::string::npos && text.find_first_not_of('0', dot + 1) == std::string::npos)
        text.resize(dot);
      if (text.ends_with("T00:00:00")) text.resize(text.find('T'));
    }
    write_text(text);
  }

  template <class Array>
  void write_list(const Array& list) const {
    const int64_t begin = list.value_offset(index);
    const int64_t end = begin + list.value_length(index);
    if constexpr (std::is_same_v<Array, arrow::MapArray>) {
      json.StartObject();
      for (int64_t item = begin; item < end; ++item) {
        write_text(list.keys()->GetScalar(item).ValueOrDie()->ToString());
        write(*list.items(), item);
      }
      json.EndObject();
    } else {
      json.StartArray();
      for (int64_t item = begin; item < end; ++item) write(*list.values(), item);
      json.EndArray();
    }
  }

  // A struct has every key that any row has, and null where this one had none. A template would print those.
  void write_nested(const arrow::StructArray& array) const {
    json.StartObject();
    for (int field = 0; field < array.num_fields(); ++field) {
      if (array.field(field)->IsNull(index)) continue;
      write_text(array.type()->field(field)->name());
      write(*array.field(field), index);
    }
    json.EndObject();
  }

  void write_nested(const arrow::DictionaryArray& array) const {
    write(*array.dictionary(), array.GetValueIndex(index));
  }

  void write_nested(const arrow::ExtensionArray& array) const {
    if (array.extension_type()->extension_name() != "arrow.json") return write(*array.storage(), index);
    std::string text = array.storage()->GetScalar(index).ValueOrDie()->ToString();
    std::ranges::replace(text, '\n', ' ');
    json.RawValue(text.data(), text.size(), rapidjson::kObjectType);
  }
};

}  // namespace

void append_row_as_json(const arrow::RecordBatch& batch, int64_t row, bool names_only, std::string& out) {
  rapidjson::StringBuffer line;
  JsonWriter json(line);
  const ValueWriter writer{json, row};
  json.StartObject();
  for (int column = 0; column < batch.num_columns(); ++column) {
    writer.write_text(batch.column_name(column));
    names_only ? void(json.Null()) : writer.write(*batch.column(column), row);
  }
  json.EndObject();
  out.append(line.GetString(), line.GetSize()).push_back('\n');
}

}  // namespace kerf

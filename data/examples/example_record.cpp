#include "data/examples/example_record.h"

#include <nlohmann/json.hpp>
#include <rapidjson/reader.h>
#include <rapidjson/writer.h>

#include <array>
#include <cmath>

#include "data/examples/marks.h"
#include "data/text/json_line.h"
#include "data/text/records.h"
#include "data/tokenizer/json/json_document.h"

namespace kerf {
namespace {

using JsonValue = nlohmann::json;

// Python writes NaN and Infinity unasked, and only RapidJSON reads them.
struct FiniteWriter : rapidjson::Writer<rapidjson::StringBuffer> {
  using Writer::Writer;
  // NOLINTNEXTLINE(readability-identifier-naming, bugprone-derived-method-shadowing-base-method): RapidJSON's
  // hook
  bool Double(double number) { return std::isfinite(number) ? Writer::Double(number) : Null(); }
};

// For JSON whose syntax and nesting have been checked.
JsonValue parse_example(std::string_view json) {
  const std::string text(json);
  rapidjson::StringStream stream(text.c_str());
  rapidjson::StringBuffer finite;
  FiniteWriter writer(finite);
  rapidjson::Reader().Parse<rapidjson::kParseNanAndInfFlag>(stream, writer);
  JsonValue record = JsonValue::parse(finite.GetString(), nullptr, false);
  if (!record.is_object()) throw BadExample("the example is not a JSON object");
  return record;
}

ExampleKind kind_of_example(const JsonValue& record) {
  const auto has = [&](const char* name) { return member_of(record, name) != nullptr; };
  if (has("input_ids")) return ExampleKind::ids;
  if (has("messages") || has("conversations")) return ExampleKind::conversations;
  if (has("prompt") && has("completion"))
    return member_of(record, "prompt")->is_array() ? ExampleKind::conversations : ExampleKind::completions;
  return has("instruction") && has("output") ? ExampleKind::completions : ExampleKind::none;
}

std::string_view fields_of(ExampleKind kind) {
  constexpr std::array kFields{"none of an example's fields", "input_ids", "a prompt and a completion",
                               "messages"};
  return kFields.at(static_cast<size_t>(kind));
}

std::string string_in(const JsonValue& record, const char* name) {
  const JsonValue* value = member_of(record, name);
  if (value == nullptr) return "";
  if (!value->is_string()) throw BadExample("the field \"{}\" is not a string", name);
  return value->get<std::string>();
}

std::vector<int64_t> numbers_in(const JsonValue& record, const char* name) {
  const JsonValue* list = member_of(record, name);
  if (list == nullptr) throw BadExample("the example has no \"{}\", so its targets are not known", name);
  if (!list->is_array()) throw BadExample("the field \"{}\" is not a list", name);
  std::vector<int64_t> numbers;
  for (const JsonValue& item : *list) {
    if (!item.is_number_integer()) throw BadExample("{}[{}] is not a whole number", name, numbers.size());
    numbers.push_back(item.get<int64_t>());
  }
  return numbers;
}

std::vector<int32_t> labelled_ids(const JsonValue& record, int32_t vocab) {
  constexpr int64_t kIgnored = -100;
  const std::vector<int64_t> ids = numbers_in(record, "input_ids");
  const auto beside_ids = [&](const char* name) {
    std::vector<int64_t> numbers = numbers_in(record, name);
    if (numbers.size() != ids.size())
      throw BadExample("the example has {} input_ids, but {} in \"{}\"", ids.size(), numbers.size(), name);
    return numbers;
  };
  const std::vector<int64_t> labels = beside_ids("labels");
  const std::vector<int64_t> is_real = member_of(record, "attention_mask") != nullptr
                                           ? beside_ids("attention_mask")
                                           : std::vector<int64_t>(ids.size(), 1);
  std::vector<int32_t> marked;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (is_real[i] == 0) continue;
    if (ids[i] < 0) throw BadExample("input_ids[{}] is {}", i, ids[i]);
    // This is never skipped, since what is read must not depend on the model.
    if (ids[i] >= vocab)
      throw InputError("input_ids[{}] is {}, but the model's vocabulary is {}", i, ids[i], vocab);
    if (labels[i] != kIgnored && labels[i] != ids[i]) {
      throw BadExample(
          "labels[{}] is {}, and must be the id in its place, {}, or -100; labels are not shifted", i,
          labels[i], ids[i]);
    }
    marked.push_back(static_cast<int32_t>(ids[i]) | (labels[i] == kIgnored ? kIsNoTarget : 0));
  }
  return marked;
}

}  // namespace

std::vector<std::string> example_fields() {
  return {"input_ids",   "labels",        "attention_mask", "prompt",    "completion",
          "instruction", "input",         "output",         "history",   "system",
          "messages",    "conversations", "tools",          "documents", "chat_template_kwargs"};
}

ExampleRecord read_example(std::string_view json, ExampleKind kind, int32_t vocab) {
  if (const std::string fault = check_json_line(json, "example").fault; !fault.empty())
    throw BadExample("{}", fault);
  const JsonValue record = parse_example(json);
  ExampleRecord example{kind_of_example(record)};
  if (example.kind != kind)
    throw BadExample("the example has {}, where the source's first has {}", fields_of(example.kind),
                     fields_of(kind));
  if (kind == ExampleKind::ids) example.ids = labelled_ids(record, vocab);
  if (kind != ExampleKind::completions) return example;
  if (member_of(record, "prompt") != nullptr && member_of(record, "completion") != nullptr) {
    example.prompt = string_in(record, "prompt");
    example.completion = string_in(record, "completion");
    return example;
  }
  for (const char* name : {"system", "instruction", "input"}) {
    if (const std::string part = string_in(record, name); !part.empty()) example.prompt += part + "\n\n";
  }
  if (const JsonValue* history = member_of(record, "history");
      history != nullptr && history->is_array() && !history->empty())
    throw BadExample("the example has a \"history\"; write its turns as \"messages\"");
  example.completion = string_in(record, "output");
  return example;
}

FirstRecord look_at_first_record(const DataFile& file) try {
  std::vector<std::string> columns = example_fields();
  if (std::ranges::count(columns, file.field) == 0) columns.push_back(file.field);
  TextStream stream(file, columns);
  const std::unique_ptr<Records> records = json_array_items(stream);
  for (int tries = 0; tries < 100; ++tries) {
    const std::optional<Record> item = records->next();
    if (!item) return {.is_empty = tries == 0};
    if (!item->fault.empty() || !item->text.starts_with('{')) continue;
    const JsonValue record = parse_example(item->text);
    const JsonValue* text = member_of(record, file.field.c_str());
    const FirstRecord found{kind_of_example(record), text != nullptr && text->is_string()};
    if (found.has_text || found.kind != ExampleKind::none) return found;
  }
  return {};
} catch (const InputError& fault) {
  if (is_columnar(file.format)) throw InputError("{}: {}", file.path.string(), fault.what());
  return {};
}

}  // namespace kerf

#include "data/tokenizer/json/json_component.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/input_limits.h"
#include "core/unicode.h"
#include "data/tokenizer/json/json_document.h"
#include "data/tokenizer/tokenizer.h"

namespace kerf {
namespace {

constexpr size_t kLongestSequence = 32;

}  // namespace

JsonComponent::JsonComponent(const nlohmann::json& object, std::string place)
    : object_(&object), place_(std::move(place)) {}

const nlohmann::json* JsonComponent::find(const char* key) const {
  return member_of(*object_, key);
}

JsonComponent JsonComponent::child(const char* key) const {
  if (find(key) == nullptr || !find(key)->is_object()) fail(key, "an object");
  return {*find(key), path_of(key)};
}

std::vector<JsonComponent> JsonComponent::children(const char* key) const {
  const nlohmann::json* list = find(key);
  if (list == nullptr || !list->is_array() || !std::ranges::all_of(*list, &nlohmann::json::is_object))
    fail(key, "a list of objects");
  std::vector<JsonComponent> members;
  for (const nlohmann::json& member : *list) members.emplace_back(member, place_.empty() ? key : place_);
  return members;
}

std::vector<JsonComponent> JsonComponent::sequence(const char* key, const char* list) const {
  std::vector<JsonComponent> members;
  if (find(key) != nullptr) child(key).flatten(list, members);
  return members;
}

void JsonComponent::flatten(const char* list, std::vector<JsonComponent>& members) const {
  if (type() == "Sequence") {
    allow_keys({list});
    for (const JsonComponent& member : children(list)) member.flatten(list, members);
    return;
  }
  if (members.size() == kLongestSequence)
    throw InputError("{} has more than {} steps", place_, kLongestSequence);
  members.push_back(*this);
}

std::string JsonComponent::type() const {
  return find("type") == nullptr ? "without a type" : text("type", 100);
}

std::string JsonComponent::text(const char* key, size_t most_bytes) const {
  const nlohmann::json* value = find(key);
  if (value == nullptr || !value->is_string() || value->get_ref<const std::string&>().size() > most_bytes)
    fail(key, fmt::format("a string of at most {} bytes", most_bytes));
  return value->get<std::string>();
}

std::string JsonComponent::character(const char* key) const {
  std::string value = text(key, 4);
  if (!is_one_character(value)) fail(key, "one character");
  return value;
}

size_t JsonComponent::number(const char* key) const {
  if (find(key) == nullptr || !find(key)->is_number_unsigned()) fail(key, "a whole number, and not negative");
  return find(key)->get<size_t>();
}

bool JsonComponent::flag(const char* key) const {
  if (find(key) == nullptr || !find(key)->is_boolean()) fail(key, "true or false");
  return find(key)->get<bool>();
}

size_t JsonComponent::choice(const char* key, Names names, size_t usual) const {
  if (find(key) == nullptr) return usual;
  const auto* name = std::ranges::find(names, text(key, 100));
  if (name == names.end()) refuse_value(key);
  return name - names.begin();
}

void JsonComponent::allow_keys(Names known) const {
  for (const auto& [key, value] : object_->items()) {
    if (key != "type" && std::ranges::find(known, key) == known.end() && !value.is_null())
      throw UnsupportedTokenizer("the option {}", path_of(key));
  }
}

void JsonComponent::allow_value(const char* key, const nlohmann::json& supported) const {
  if (find(key) != nullptr && *find(key) != supported) refuse_value(key);
}

void JsonComponent::refuse(std::string_view circumstance) const {
  throw UnsupportedTokenizer("the {} {}{}{}", place_, printable(type()), circumstance.empty() ? "" : " ",
                             circumstance);
}

std::string JsonComponent::path_of(std::string_view key) const {
  return fmt::format("{}{}{}", place_, place_.empty() ? "" : ".", printable(key, 100));
}

void JsonComponent::fail(const char* key, std::string_view expected) const {
  throw InputError("{} is {}, but must be {}", path_of(key),
                   find(key) == nullptr ? "missing" : printable(find(key)->dump()), expected);
}

void JsonComponent::refuse_value(const char* key) const {
  throw UnsupportedTokenizer("{}={}", path_of(key), printable(find(key)->dump()));
}

}  // namespace kerf

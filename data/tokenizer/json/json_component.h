#pragma once

#include <nlohmann/json_fwd.hpp>

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace kerf {

// An object of a tokenizer.json, and where it lies. Its InputErrors say what is wrong and its
// UnsupportedTokenizers name what is lacking; the reader adds the file's name to both.
class JsonComponent {
 public:
  using Names = std::initializer_list<std::string_view>;

  JsonComponent(const nlohmann::json& object, std::string place);

  // Null counts as absent.
  const nlohmann::json* find(const char* key) const;
  JsonComponent child(const char* key) const;
  std::vector<JsonComponent> children(const char* key) const;
  // The one under `key`, or the members of a Sequence there, which lists them under `list`. None if absent.
  std::vector<JsonComponent> sequence(const char* key, const char* list) const;

  std::string type() const;
  std::string text(const char* key, size_t most_bytes) const;
  std::string character(const char* key) const;
  size_t number(const char* key) const;
  bool flag(const char* key) const;
  bool flag(const char* key, bool usual) const { return find(key) == nullptr ? usual : flag(key); }
  // The place among `names` of its value, or `usual` if it has none.
  size_t choice(const char* key, Names names, size_t usual) const;

  // These refuse any other key but `type`, any other value, and the component itself.
  void allow_keys(Names known) const;
  void allow_value(const char* key, const nlohmann::json& supported) const;
  [[noreturn]] void refuse(std::string_view circumstance = "") const;

 private:
  std::string path_of(std::string_view key) const;
  [[noreturn]] void fail(const char* key, std::string_view expected) const;
  [[noreturn]] void refuse_value(const char* key) const;
  void flatten(const char* list, std::vector<JsonComponent>& members) const;

  const nlohmann::json* object_;
  std::string place_;
};

}  // namespace kerf

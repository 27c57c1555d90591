#pragma once

#include <nlohmann/json.hpp>

#include <limits>
#include <string>
#include <utility>

#include "core/error.h"

namespace kerf::huggingface {

using Json = nlohmann::json;

// An object of config.json. A value of the wrong type is an InputError that names its key.
class Settings {
 public:
  explicit Settings(Json object, std::string path = "")
      : object_(std::move(object)), path_(std::move(path)) {}

  const Json& json() const { return object_; }
  // Null if it is absent.
  Json operator[](const std::string& key) const { return object_.value(key, Json()); }
  bool has(const std::string& key) const { return !(*this)[key].is_null(); }

  // Null is false, as it is to Python.
  bool flag(const std::string& key) const { return has(key) && get<bool>(key, (*this)[key].is_boolean()); }
  int count(const std::string& key) const {
    const Json value = (*this)[key];
    return get<int>(key, value.is_number_integer() && value >= 0 && value <= std::numeric_limits<int>::max());
  }
  double number(const std::string& key) const { return get<double>(key, (*this)[key].is_number()); }
  std::string word(const std::string& key) const { return get<std::string>(key, (*this)[key].is_string()); }
  std::vector<double> numbers(const std::string& key) const {
    const Json list = (*this)[key];
    const auto is_number = [](const Json& entry) { return entry.is_number(); };
    return get<std::vector<double>>(key, list.is_array() && std::all_of(list.begin(), list.end(), is_number));
  }

  int count_or(const std::string& key, int none) const { return has(key) ? count(key) : none; }
  double number_or(const std::string& key, double none) const { return has(key) ? number(key) : none; }
  // Empty if it is null.
  Settings section(const std::string& key) const {
    return Settings(has(key) ? get<Json>(key, (*this)[key].is_object()) : Json::object(), path_ + key + ".");
  }

  [[noreturn]] void refuse(const std::string& key, const std::string& reason) const {
    const Json value = (*this)[key];
    const bool is_long = value.is_structured() && !value.empty();
    throw InputError("{}{} is {}, but {}", path_, key, is_long ? "set" : value.dump(), reason);
  }

 private:
  template <class T>
  T get(const std::string& key, bool fits) const {
    if (!fits) throw InputError("{}{} cannot be {}", path_, key, (*this)[key].dump());
    return (*this)[key].get<T>();
  }

  Json object_;
  std::string path_;
};

}  // namespace kerf::huggingface

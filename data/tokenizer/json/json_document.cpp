#include "data/tokenizer/json/json_document.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/error.h"
#include "core/git_lfs.h"
#include "core/input_limits.h"

namespace kerf {
namespace {

constexpr int64_t kLargestTokenizerFile = int64_t{256} << 20;
constexpr int64_t kMostTreeValues = 1 << 22;

class DocumentBuilder final : public nlohmann::json::json_sax_t {
 public:
  DocumentBuilder(const fs::path& path, JsonDocument& document) : path_(path), document_(document) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(Tree::object(), "vocab", Within::vocab); }
  bool end_object() override { return close(); }

  bool key(std::string& name) override {
    key_ = name;
    return true;
  }

  bool number_unsigned(uint64_t value) override {
    if (within_ != Within::vocab || value >= kMostTokenIds) return add(value);
    check_count(document_.vocab.size(), "tokens");
    document_.vocab.emplace_back(key_, static_cast<int32_t>(value));
    return true;
  }

  bool string(std::string& text) override {
    if (within_ == Within::pair && halves_ < 2) {
      auto& pair = document_.merges.back();
      (halves_++ == 0 ? pair.first : pair.second) = text;
      return true;
    }
    if (within_ != Within::merges) return add(text);
    if (text.starts_with("#version")) return true;
    if (std::ranges::count(text, ' ') != 1)
      fail(fmt::format("the merge `{}` is not a pair", printable(text)));
    check_count(document_.merges.size(), "merges");
    document_.merges.emplace_back(text.substr(0, text.find(' ')), text.substr(text.find(' ') + 1));
    return true;
  }

  bool start_array(size_t /*size*/) override {
    if (within_ != Within::merges) return open(Tree::array(), "merges", Within::merges);
    check_count(document_.merges.size(), "merges");
    document_.merges.emplace_back();
    within_ = Within::pair;
    halves_ = 0;
    return true;
  }

  bool end_array() override {
    if (within_ != Within::pair) return close();
    if (halves_ != 2) fail(fmt::format("merge {} is not a pair", document_.merges.size()));
    within_ = Within::merges;
    return true;
  }

  bool parse_error(size_t /*at*/, const std::string& /*token*/,
                   const nlohmann::json::exception& fault) override {
    const std::string_view words = fault.what();
    throw InputError("{} is not JSON: {}", path_.string(), printable(words.substr(words.find(' ') + 1), 200));
  }

 private:
  using Tree = nlohmann::json;
  enum class Within : uint8_t { tree, vocab, merges, pair };

  [[noreturn]] void fail(const std::string& fault) const {
    throw InputError("cannot use {}: {}", path_.string(), fault);
  }

  void check_count(size_t count, const char* things) const {
    if (count >= kMostTokenIds) fail(fmt::format("it has more than {} {}", kMostTokenIds, things));
  }

  Tree& place(Tree value) {
    if (within_ == Within::vocab)
      fail(fmt::format("`{}` has the id {}", printable(key_), printable(value.dump())));
    if (within_ != Within::tree)
      fail(fmt::format("merge {} is not a pair",
                       document_.merges.size() + (within_ == Within::merges ? 1 : 0)));
    if (++values_ > kMostTreeValues) fail(fmt::format("it has more than {} values", kMostTreeValues));
    if (open_.empty()) return *document_.tree = std::move(value);
    Tree& parent = *open_.back();
    if (parent.is_array()) return parent.emplace_back(std::move(value));
    const bool is_in_model = open_.size() == 2 && is_model_open_;
    if ((open_.size() == 1 || is_in_model) && parent.contains(key_) && has_entries())
      fail(fmt::format("it has the key `{}` twice", printable(key_)));
    return parent[key_] = std::move(value);
  }

  // Whether the key is one whose first value could not be forgotten.
  bool has_entries() const { return key_ == "model" || key_ == "vocab" || key_ == "merges"; }

  bool add(Tree value) {
    place(std::move(value));
    return true;
  }

  bool open(Tree container, const char* key_in_model, Within entries) {
    if (open_.size() == kMostNesting) fail(fmt::format("it nests deeper than {}", kMostNesting));
    if (open_.size() == 1) is_model_open_ = open_[0]->is_object() && container.is_object() && key_ == "model";
    open_.push_back(&place(std::move(container)));
    if (open_.size() == 3 && is_model_open_ && key_ == key_in_model) within_ = entries;
    return true;
  }

  bool close() {
    open_.pop_back();
    within_ = Within::tree;
    return true;
  }

  const fs::path& path_;
  JsonDocument& document_;
  std::vector<Tree*> open_;
  std::string key_;
  bool is_model_open_ = false;
  Within within_ = Within::tree;
  int halves_ = 0;
  int64_t values_ = 0;
};

}  // namespace

std::string read_tokenizer_file(const fs::path& path) {
  std::string bytes = read_file_under(path, kLargestTokenizerFile, "a tokenizer's file");
  if (is_lfs_pointer(bytes)) throw InputError("{}: {}", path.string(), kLfsAdvice);
  return bytes;
}

JsonDocument::JsonDocument(const fs::path& path, const std::string& text)
    : tree(std::make_unique<nlohmann::json>()) {
  DocumentBuilder builder(path, *this);
  nlohmann::json::sax_parse(text, &builder);  // it skips a byte-order mark
}

JsonDocument::~JsonDocument() = default;

const nlohmann::json* member_of(const nlohmann::json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

}  // namespace kerf

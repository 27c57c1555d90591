#include "coordinator/config/tree.h"

#include <yaml-cpp/binary.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>
#include <utility>

#include "core/error.h"
#include "core/input_limits.h"
#include "core/unicode.h"
#include "core/units.h"

// The tree is built from the parser's events, as its own nodes know no merge keys and no limits.
namespace kerf {
namespace {

// With every alias written out.
constexpr int64_t kMostConfigValues = 1'000'000;
constexpr int64_t kMostConfigText = int64_t{32} << 20;

constexpr std::string_view kStandardTag = "tag:yaml.org,2002:";  // what !! stands for

// The parser gives one byte of Latin-1 for the escapes \_ and \N. All else that it gives is UTF-8.
std::string with_escapes_mended(std::string_view text) {
  std::string mended;
  for (size_t at = 0; (at = find_invalid_utf8(text)) != std::string_view::npos; text.remove_prefix(at + 1))
    mended.append(text.substr(0, at)).append({'\xc2', text[at]});
  return mended.append(text);
}

class TreeBuilder final : public YAML::EventHandler {
 public:
  explicit TreeBuilder(const ConfigOrigin& origin) : origin_(origin) {}

  ConfigNode::Pointer root() const { return root_ ? root_ : std::make_shared<ConfigNode>(); }
  int last_line() const { return last_line_; }

  void OnDocumentStart(const YAML::Mark& mark) override {
    // At a stray comma the parser would yield empty documents for ever.
    if (std::exchange(document_start_, mark.pos) == mark.pos)
      origin_.fail(mark.line + 1, "this is not valid YAML: nothing can start here; is there a stray comma?");
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    open(Kind::null, mark, "?", anchor);
    close();
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    const std::string type = tag.starts_with(kStandardTag) ? tag.substr(kStandardTag.size()) : "";
    Open& scalar = open(type == "null" ? Kind::null : Kind::scalar, mark, tag, anchor);
    scalar.node.text = type == "binary" ? from_base64(text) : with_escapes_mended(text);
    scalar.is_merge_key = text == "<<" && (tag == "?" || type == "merge");
    grow({.bytes = std::ssize(text)});
    close();
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    last_line_ = mark.line + 1;
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) origin_.fail(last_line_, "this alias lies within the value that it names");
    const auto& [node, extent] = found->second;
    grow(extent);
    attach(node, extent, false);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Kind::list, mark, tag, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Kind::map, mark, tag, anchor);
  }
  void OnMapEnd() override { close(); }

 private:
  using Kind = ConfigNode::Kind;

  // Of a node with its aliases written out.
  struct Extent {
    int64_t values = 0;
    int64_t bytes = 0;
    int depth = 0;
  };
  struct Open {
    ConfigNode node;
    YAML::anchor_t anchor = YAML::NullAnchor;
    Extent before;  // the total when it began
    int depth = 0;  // of what it holds
    bool is_merge_key = false;
    ConfigNode::Pointer key;  // that awaits its value
    bool awaits_merge = false;
    ConfigNode::Entry merge;
  };

  Open& open(Kind kind, const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor) {
    last_line_ = mark.line + 1;
    // The parser gives ? or ! to a value that has no tag.
    if (tag.size() > 1 && !tag.starts_with(kStandardTag))
      origin_.fail(last_line_, fmt::format("kerf has no tag {}; if it is text, put it in quotes", tag));
    const Extent before = total_;
    grow({.values = 1, .depth = kind == Kind::list || kind == Kind::map ? 1 : 0});
    open_.push_back({.node = {.kind = kind, .line = last_line_, .has_anchor = anchor != YAML::NullAnchor},
                     .anchor = anchor,
                     .before = before});
    return open_.back();
  }

  std::string from_base64(const std::string& text) const {
    // The decoder reads out of bounds on anything but ASCII.
    const bool is_ascii = std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; });
    const auto bytes = is_ascii ? YAML::DecodeBase64(text) : std::vector<unsigned char>();
    if (bytes.empty()) origin_.fail(last_line_, "what follows !!binary is not base64");
    return {bytes.begin(), bytes.end()};
  }

  void grow(const Extent& added) {
    total_.values += added.values;
    total_.bytes += added.bytes;
    if (added.depth > 0 && std::ssize(open_) + added.depth > kMostNesting)
      origin_.fail(last_line_, fmt::format("this nests more than {} levels deep", kMostNesting));
    if (total_.values <= kMostConfigValues && total_.bytes <= kMostConfigText) return;
    origin_.fail(last_line_,
                 fmt::format("with its aliases written out, the config has over {} values or {} of text",
                             format_count(kMostConfigValues), format_bytes(kMostConfigText)));
  }

  void close() {
    Open done = std::move(open_.back());
    open_.pop_back();
    if (done.merge.key) merge_into(done.node, done.merge);
    const bool nests = done.node.kind == Kind::list || done.node.kind == Kind::map;
    const Extent extent{total_.values - done.before.values, total_.bytes - done.before.bytes,
                        done.depth + (nests ? 1 : 0)};
    const ConfigNode::Pointer node = std::make_shared<ConfigNode>(std::move(done.node));
    if (done.anchor != YAML::NullAnchor) anchors_[done.anchor] = {node, extent};
    attach(node, extent, done.is_merge_key);
  }

  void attach(const ConfigNode::Pointer& node, const Extent& extent, bool is_merge_key) {
    if (open_.empty()) {
      if (node->kind == Kind::null) return;
      if (root_) origin_.fail(node->line, "a second YAML document starts here");
      root_ = node;
      return;
    }
    Open& parent = open_.back();
    parent.depth = std::max(parent.depth, extent.depth);
    parent.node.has_anchor |= node->has_anchor;
    if (parent.node.kind == Kind::list) {
      parent.node.items.push_back(node);
    } else if (!parent.key) {
      if (is_merge_key && parent.merge.key)
        origin_.fail(node->line, "<< is given twice; merge several as in `<<: [*a, *b]`");
      parent.key = node;
      parent.awaits_merge = is_merge_key;
    } else {
      ConfigNode::Entry& entry = parent.awaits_merge ? parent.merge : parent.node.entries.emplace_back();
      entry = {std::exchange(parent.key, nullptr), node};
    }
  }

  // A map's own keys win, then those of the earlier sources. Maps within them are replaced, not merged.
  void merge_into(ConfigNode& map, const ConfigNode::Entry& merge) const {
    std::set<std::string_view> taken;
    size_t noted = 0;
    for (const auto& source :
         merge.value->kind == Kind::list ? merge.value->items : std::vector{merge.value}) {
      if (source->kind != Kind::map && source->kind != Kind::null)
        origin_.fail(merge.key->line, "<< takes a section such as *base, or a list of them");
      for (; noted < map.entries.size(); ++noted) taken.insert(map.entries[noted].key->text);
      for (const ConfigNode::Entry& entry : source->entries) {
        if (!taken.contains(entry.key->text)) map.entries.push_back(entry);
      }
    }
  }

  const ConfigOrigin& origin_;
  ConfigNode::Pointer root_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, std::pair<ConfigNode::Pointer, Extent>> anchors_;  // of closed nodes
  Extent total_;
  int document_start_ = -1;
  int last_line_ = 0;
};

// The parser's own message never mentions these.
std::string likely_cause(const YAML::Exception& failure, const std::string& text) {
  if (failure.msg.starts_with(YAML::ErrorMsg::INVALID_ESCAPE) || failure.msg == YAML::ErrorMsg::INVALID_HEX)
    return "; a text with backslashes needs single quotes";
  if (failure.msg == YAML::ErrorMsg::UNKNOWN_ANCHOR)
    return "; an anchor must come before its aliases, and a text that starts with * needs quotes";
  if (text.starts_with("```") || text.find("\n```") != std::string::npos)
    return "; remove Markdown's ``` lines";
  if (text.find(" // ") != std::string::npos || text.find("\n//") != std::string::npos ||
      text.starts_with("//"))
    return "; a comment starts with #, not //";
  if (text.find("\n\t") != std::string::npos) return "; indent with spaces, not tabs";
  if (text.find("\u00a0") != std::string::npos)
    return "; it has a no-break space where a plain one may be meant";
  return "";
}

}  // namespace

ConfigNode::Pointer parse_config_tree(const std::string& bytes, const ConfigOrigin& origin) {
  const std::string text = config_text(bytes, origin);
  // The parser scans all that lies in brackets before its first event, at hundreds of bytes a value.
  const auto starts_value = [](char letter) { return letter == '[' || letter == '{' || letter == ','; };
  if (std::ranges::count_if(text, starts_value) > kMostConfigValues)
    origin.fail(0, fmt::format("the config has over {} values", format_count(kMostConfigValues)));
  // The parser lets the last newline close a quote, which would swallow all the lines after the quote.
  std::istringstream stream(text + "#");
  TreeBuilder builder(origin);
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& failure) {
    if (failure.msg == YAML::ErrorMsg::EOF_IN_SCALAR)
      origin.fail(std::max(1, builder.last_line()), "a quote on this line or a later one is never closed");
    const auto lines = static_cast<int>(std::ranges::count(text, '\n'));
    origin.fail(std::min(lines, failure.mark.line + 1),
                "this is not valid YAML: " + failure.msg + likely_cause(failure, text));
  }
  return builder.root();
}

}  // namespace kerf

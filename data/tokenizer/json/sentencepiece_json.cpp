#include "data/tokenizer/json/sentencepiece_json.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <google/protobuf/util/json_util.h>
#include <google/protobuf/wrappers.pb.h>

#include <algorithm>
#include <cmath>
#include <tuple>
#include <unordered_set>

#include "core/unicode.h"

namespace kerf {
namespace {

using nlohmann::json;
using SpModel = proto::SentencePieceModel;
using SpPiece = SpModel::Piece;

constexpr const char* kWordMark = "\u2581";

// That is how protobuf writes bytes as JSON.
json in_base64(const std::string& bytes) {
  google::protobuf::BytesValue value;
  value.set_value(bytes);
  std::string text;
  ensure(google::protobuf::util::MessageToJsonString(value, &text).ok(), "bytes have no JSON form");
  return json::parse(text);
}

json replacing(const char* kind, const std::string& pattern, const char* content) {
  return {{"type", "Replace"}, {"pattern", {{kind, pattern}}}, {"content", content}};
}

// Any two pieces that make a third. Of equal scores SentencePiece takes the leftmost, whose left side then
// goes on growing.
json merges_of(const SpModel& model) {
  std::unordered_set<std::string_view> pieces;
  for (const SpPiece& piece : model.pieces()) {
    if (piece.type() == SpPiece::NORMAL) pieces.insert(piece.text());
  }
  std::vector<std::tuple<float, size_t, size_t, std::string_view>> merges;
  for (const SpPiece& piece : model.pieces()) {
    const std::string_view text = piece.text();
    for (size_t cut = 1; piece.type() == SpPiece::NORMAL && cut < text.size(); ++cut) {
      if (pieces.contains(text.substr(0, cut)) && pieces.contains(text.substr(cut)))
        merges.emplace_back(piece.score(), cut, text.size(), text);
    }
  }
  std::ranges::sort(merges, std::greater{});
  json list = json::array();
  for (const auto& [score, cut, size, text] : merges)
    list.push_back(json::array({text.substr(0, cut), text.substr(cut)}));
  return list;
}

json model_json(const SpModel& model) {
  const auto unknown = std::ranges::find(model.pieces(), SpPiece::UNKNOWN, &SpPiece::type);
  if (unknown == model.pieces().end()) throw InputError("its SentencePiece model has no unknown piece");
  json vocab;
  if (model.trainer().model_type() == SpModel::Trainer::UNIGRAM) {
    constexpr double kNeverChosen = -1e6;  // the library would find such pieces in a text
    for (const SpPiece& piece : model.pieces()) {
      const bool is_sought = piece.type() == SpPiece::NORMAL || piece.type() == SpPiece::USER_DEFINED;
      vocab.push_back(json::array({piece.text(), is_sought ? piece.score() : kNeverChosen}));
    }
    return {{"type", "Unigram"},
            {"vocab", vocab},
            {"unk_id", unknown - model.pieces().begin()},
            {"byte_fallback", model.trainer().byte_fallback()}};
  }
  for (int id = 0; id < model.pieces_size(); ++id) vocab[model.pieces(id).text()] = id;
  return {{"type", "BPE"},
          {"vocab", vocab},
          {"merges", merges_of(model)},
          {"unk_token", unknown->text()},
          {"fuse_unk", true},
          {"byte_fallback", model.trainer().byte_fallback()}};
}

std::string as_pattern(std::string_view text) {
  std::string pattern;
  for (const char letter : text) {
    if (std::string_view(R"(\^$.|?*+()[]{})").find(letter) != std::string_view::npos) pattern += '\\';
    pattern += letter;
  }
  return pattern;
}

// The library's normalizer, and its search for the user's own pieces.
void add_library_steps(const SpModel& model, json& file) {
  const SpModel::Normalizer& rules = model.normalizer();
  json steps = json::array();
  if (!rules.precompiled_charsmap().empty())
    steps.push_back(
        {{"type", "Precompiled"}, {"precompiled_charsmap", in_base64(rules.precompiled_charsmap())}});
  if (rules.remove_extra_whitespaces())
    steps.push_back(replacing("Regex", fmt::format(R"(\A +|[ {}]+\z| +(?= ))", kWordMark), ""));
  if (rules.add_dummy_prefix()) steps.push_back({{"type", "Prepend"}, {"prepend", kWordMark}});
  steps.push_back(replacing("String", " ", kWordMark));
  file["normalizer"] = {{"type", "Sequence"}, {"normalizers", steps}};

  std::vector<std::string> own;
  std::vector<std::string> controls;
  const bool is_unigram = model.trainer().model_type() == SpModel::Trainer::UNIGRAM;
  for (const SpPiece& piece : model.pieces()) {
    const std::string_view text = piece.text();
    if (piece.type() == SpPiece::USER_DEFINED) own.push_back(as_pattern(text));
    // Unigram would take such a piece rather than two unknown characters, unless the text is cut within it.
    if (is_unigram && (piece.type() == SpPiece::CONTROL || piece.type() == SpPiece::UNKNOWN) &&
        !text.empty()) {
      const size_t last = character_before(text, text.size());
      controls.push_back(
          fmt::format("{}(?={})", as_pattern(text.substr(0, last)), as_pattern(text.substr(last))));
    }
  }
  json splits = json::array();
  for (auto [patterns, behavior] : {std::pair{own, "Isolated"}, std::pair{controls, "MergedWithPrevious"}}) {
    if (patterns.empty()) continue;
    std::ranges::stable_sort(patterns, std::greater{}, &std::string::size);
    splits.push_back({{"type", "Split"},
                      {"pattern", {{"Regex", fmt::format("{}", fmt::join(patterns, "|"))}}},
                      {"behavior", behavior},
                      {"invert", false}});
  }
  if (!splits.empty()) file["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", splits}};
  if (!own.empty() && !is_unigram) file["model"]["ignore_merges"] = true;
}

}  // namespace

bool is_read_as_by_transformers(const SpModel& model, const TokenizerSettings& settings) {
  return !settings.stands_alone() && !settings.config().empty() &&
         model.trainer().model_type() == SpModel::Trainer::BPE;
}

json start_processor(const std::vector<std::pair<std::string, int32_t>>& tokens) {
  json special = json::object();
  const auto around = [&](const char* sequence, int type) {
    json pieces = json::array();
    for (const auto& [text, id] : tokens) {
      pieces.push_back({{"SpecialToken", {{"id", text}, {"type_id", type}}}});
      special[text] = {{"id", text}, {"ids", {id}}, {"tokens", {text}}};
    }
    pieces.push_back({{"Sequence", {{"id", sequence}, {"type_id", type}}}});
    return pieces;
  };
  const json single = around("A", 0);
  json pair = single;
  for (const json& piece : around("B", 1)) pair.push_back(piece);
  return {{"type", "TemplateProcessing"}, {"single", single}, {"pair", pair}, {"special_tokens", special}};
}

json as_tokenizer_json(const SpModel& model, const TokenizerSettings& settings) {
  const SpModel::Trainer& trainer = model.trainer();
  const bool is_text = std::ranges::all_of(model.pieces(), [](const SpPiece& piece) {
    return find_invalid_utf8(piece.text()) == std::string::npos && !std::isnan(piece.score());
  });
  if (trainer.model_type() == SpModel::Trainer::WORD || trainer.treat_whitespace_as_suffix() ||
      !model.normalizer().escape_whitespaces() || !is_text) {
    throw UnsupportedTokenizer(
        "transformers has no tokenizer for a SentencePiece model of words, of pieces that are not UTF-8, or "
        "with other spaces than \u2581 before a word");
  }
  json file{{"version", "1.0"}, {"model", model_json(model)}, {"added_tokens", json::array()}};
  const bool is_transformers = is_read_as_by_transformers(model, settings);
  const std::string bos = content_of(settings.config().value("bos_token", json("<s>")));
  for (int id = 0; id < model.pieces_size(); ++id) {
    const SpPiece& piece = model.pieces(id);
    const bool is_special = piece.type() == SpPiece::CONTROL || piece.type() == SpPiece::UNKNOWN;
    if (piece.text() == bos && settings.flag("add_bos_token").value_or(false))
      file["post_processor"] = start_processor({{bos, id}});
    const bool is_added = is_special || (is_transformers && piece.type() == SpPiece::USER_DEFINED);
    if (!is_added) continue;
    file["added_tokens"].push_back({{"id", id},
                                    {"content", piece.text()},
                                    {"special", is_special},
                                    {"normalized", false},
                                    {"lstrip", false},
                                    {"rstrip", false},
                                    {"single_word", false}});
  }

  bool has_prefix = model.normalizer().add_dummy_prefix();
  if (is_transformers) {
    has_prefix = settings.flag("add_prefix_space").value_or(has_prefix);
    const char* scheme = settings.flag("legacy").value_or(false) ? "always" : "first";
    file["pre_tokenizer"] = {{"type", "Metaspace"},
                             {"replacement", kWordMark},
                             {"prepend_scheme", has_prefix ? scheme : "never"},
                             {"split", false}};
  } else {
    add_library_steps(model, file);
  }
  json decoders{replacing("String", kWordMark, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}};
  if (has_prefix) decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  file["decoder"] = {{"type", "Sequence"}, {"decoders", decoders}};
  return file;
}

}  // namespace kerf

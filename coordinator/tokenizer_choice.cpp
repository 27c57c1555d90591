#include "coordinator/tokenizer_choice.h"

#include <algorithm>
#include <charconv>

#include "checkpoint/manifest.h"
#include "data/text/prepare.h"
#include "data/token_file.h"

namespace kerf {
namespace {

constexpr const char* kExternal = "external";

bool is_bytes(const proto::TokenizerInfo& info) {
  return info.kind() == ByteTokenizer::kName;
}

std::unique_ptr<Tokenizer> open_if_supported(const TokenizerOrigin& origin) {
  try {
    return open_tokenizer(origin.folder, origin.info);
  } catch (const UnsupportedTokenizer&) {
    return nullptr;
  }
}

// What the data's files say of their tokenizer.
struct DataKinds {
  bool text = false;
  bool unrecorded_tokens = false;
  std::optional<proto::Prepared> record;  // on which all files that have one agree
  fs::path recorded_file;
};

DataKinds kinds_of(const proto::DataConfig& data) {
  DataKinds kinds;
  for (const DataFile& file : list_files(data)) {
    const std::string prefix = fs::path(file.path).replace_extension().string();
    const auto record = file.format == proto::DATA_FORMAT_MEGATRON ? read_prepared(prefix) : std::nullopt;
    if (!record) {
      (file.holds_tokens() ? kinds.unrecorded_tokens : kinds.text) = true;
    } else if (const int64_t tokens = open_token_file(file)->size(); tokens != record->tokens()) {
      throw InputError(
          "{}{} describes {} tokens, but {} has {}; if another tool made that, remove the former", prefix,
          kPreparedSuffix, record->tokens(), file.path.string(), tokens);
    } else if (!kinds.record) {
      kinds.record = record;
      kinds.recorded_file = file.path;
    } else if (record->tokenizer_fingerprint() != kinds.record->tokenizer_fingerprint()) {
      throw InputError(
          "{} was prepared with the tokenizer {}, but {} with another, {}; prepare one of them again",
          kinds.recorded_file.string(), kinds.record->tokenizer(), file.path.string(), record->tokenizer());
    }
  }
  return kinds;
}

}  // namespace

TokenizerChoice::TokenizerChoice(const proto::Config& config, const std::optional<TokenizerOrigin>& origin) {
  const proto::DataConfig& data = config.data();
  const DataKinds kinds = kinds_of(data);
  const std::string& key = data.tokenizer();
  // A run that has a checkpoint no longer needs the files that it began with.
  const bool is_gone =
      origin && origin->resumed_key == key && key != ByteTokenizer::kName && !fs::exists(key);
  if (!data.has_tokenizer() || is_gone) {
    if (origin) inherit(*origin);
    // Other tools' token files are never bytes by default.
    const bool is_in_doubt = kinds.text && kinds.unrecorded_tokens && kinds.record &&
                             kinds.record->tokenizer() == ByteTokenizer::kName;
    if (!origin && kinds.record && !is_in_doubt) adopt(*kinds.record, config.model());
    if (kinds.text && !is_applied_) choose_default(kinds.unrecorded_tokens, origin);
  } else {
    if (key == ByteTokenizer::kName) {
      choose_bytes();
    } else {
      choose_named(key, kinds.text);
    }
    if (origin) compare_with(*origin, key);
  }
  if (kinds.record) hold_against(*kinds.record, kinds.recorded_file);
  choose_end_of_document(data, kinds.text);
}

std::string TokenizerChoice::name() const {
  return is_bytes(info_) ? info_.kind() : fs::absolute(path_).string();
}

// Then the model can be exported and prompted. Token files need no tokenizer, so one that has gone, changed
// or does not fit is done without.
void TokenizerChoice::adopt(const proto::Prepared& record, const proto::ModelConfig& model) {
  if (model.has_vocab() && model.vocab() < record.vocab()) return;
  if (record.tokenizer() == ByteTokenizer::kName) return choose_bytes();
  try {
    choose_named(record.tokenizer(), true);
    if (info_.fingerprint() == record.tokenizer_fingerprint()) return;
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the note says so
  }
  *this = {};
  notes_.push_back(fmt::format(
      "the data's tokenizer is no longer at {}; to have it stored with the model, set data.tokenizer",
      record.tokenizer()));
}

void TokenizerChoice::hold_against(const proto::Prepared& record, const fs::path& file) {
  if (!is_applied_) apply_if_supported();
  const bool is_unsupported = !info_.has_fingerprint() && files_.has_vocabulary();
  if ((info_.has_fingerprint() && info_.fingerprint() != record.tokenizer_fingerprint()) ||
      (is_unsupported && record.tokenizer() == ByteTokenizer::kName)) {
    throw InputError(
        "{} was prepared with the tokenizer {}, and this model's ids are another's{}; prepare it again with "
        "the model's, or set data.tokenizer to that one if the change is meant",
        file.string(), record.tokenizer(), is_applied_ ? fmt::format(" ({})", name()) : "");
  }
  if (is_unsupported) {
    notes_.push_back(
        fmt::format("kerf cannot apply the model's tokenizer, so cannot tell whether it is {}, "
                    "which the data was prepared with",
                    record.tokenizer()));
  }
  info_.set_fingerprint(record.tokenizer_fingerprint());
  recorded_vocab_ = record.vocab();
  end_of_document_ = record.end_of_document();
}

void TokenizerChoice::inherit(const TokenizerOrigin& origin) {
  info_ = origin.info;
  path_ = origin.folder;
  files_ = TokenizerFiles(path_);
  // A checkpoint with no kind was trained on token files, whose ids are some other tokenizer's.
  const bool is_external = files_.has_vocabulary() || fs::exists(manifest_path(path_));
  if (!info_.has_kind() && is_external) info_.set_kind(kExternal);
}

void TokenizerChoice::choose_default(bool has_token_files, const std::optional<TokenizerOrigin>& origin) {
  if (info_.kind() == kExternal) {
    try {
      return apply();
    } catch (const UnsupportedTokenizer& lack) {
      throw InputError(
          "the model has a tokenizer that kerf cannot apply to raw text: {}; use token files, or set "
          "data.tokenizer",
          lack.what());
    }
  }
  if (has_token_files) {
    throw InputError(
        "the data has both text and token files; set data.tokenizer to the one that made the token files");
  }
  if (origin && !info_.has_kind()) {
    notes_.push_back(origin->folder.string() + " has no tokenizer files, so its ids are taken to be bytes");
  }
  choose_bytes();
}

void TokenizerChoice::choose_named(const fs::path& path, bool has_text) {
  if (!fs::exists(path)) {
    throw InputError(
        "data.tokenizer={} does not exist; give `bytes`, a tokenizer.json, a SentencePiece model, or a "
        "folder with one",
        path.string());
  }
  path_ = path;
  files_ = TokenizerFiles(path);
  if (!files_.has_vocabulary()) throw InputError("data.tokenizer={} has no tokenizer.json", path.string());
  // A checkpoint has in its manifest what a Hugging Face folder has in config.json.
  const fs::path folder = fs::is_directory(path) ? path : path.parent_path();
  if (fs::exists(manifest_path(folder))) info_ = read_manifest(folder).tokenizer();
  info_.set_kind(kExternal);
  try {
    apply();
  } catch (const UnsupportedTokenizer& lack) {
    if (has_text) throw InputError("{}; use token files", lack.what());
    notes_.push_back(fmt::format("{}; its files are stored with the model all the same", lack.what()));
  }
}

void TokenizerChoice::choose_bytes() {
  info_.Clear();
  info_.set_kind(std::string(ByteTokenizer::kName));
  files_ = {};
  apply();
}

void TokenizerChoice::apply() {
  tokenizer_ = open_tokenizer(path_, info_);
  is_applied_ = true;
  info_.set_fingerprint(tokenizer_->fingerprint());
  const std::optional<int32_t> end = tokenizer_->end_of_document();
  if (end && info_.eos_ids().empty()) info_.add_eos_ids(*end);
}

bool TokenizerChoice::apply_if_supported() {
  if (!is_bytes(info_) && !files_.has_vocabulary()) return false;
  try {
    apply();
    return true;
  } catch (const UnsupportedTokenizer&) {
    return false;
  }
}

void TokenizerChoice::choose_end_of_document(const proto::DataConfig& data, bool has_text) {
  if (data.has_eod()) {
    const std::string& token = data.eod();
    int32_t id = -1;
    const bool is_id =
        std::from_chars(token.data(), token.data() + token.size(), id).ptr == token.data() + token.size() &&
        id >= 0;
    if (!is_applied_ && !is_id && !apply_if_supported())
      throw InputError("data.eod={} needs a tokenizer; give the token's id, or set data.tokenizer", token);
    end_of_document_ = is_applied_ ? id_of_token(*tokenizer_, token, "data.eod") : id;
  }
  if (end_of_document_) {
    if (std::ranges::count(info_.eos_ids(), *end_of_document_) == 0) info_.add_eos_ids(*end_of_document_);
    return;
  }
  if (data.mask_documents() && !is_applied_) apply_if_supported();  // it may name another id than the model
  if (!info_.eos_ids().empty()) end_of_document_ = info_.eos_ids(0);
  if (is_applied_) end_of_document_ = tokenizer_->end_of_document();
  if (end_of_document_ || !has_text) return;
  throw InputError(
      "the tokenizer {} has no token to end documents with; set data.eod, or name one of its tokens as "
      "eos_token in a tokenizer_config.json beside its tokenizer.json",
      path_.string());
}

void TokenizerChoice::compare_with(const TokenizerOrigin& origin, const std::string& key) {
  const TokenizerFiles stored(origin.folder);
  const bool has_fingerprints = origin.info.has_fingerprint() && is_applied_;
  if (!is_bytes(origin.info) && !stored.has_vocabulary() && !has_fingerprints)
    return;  // nothing is known of it
  const std::unique_ptr<Tokenizer> own = open_if_supported(origin);
  const std::optional<int32_t> end = is_applied_ ? tokenizer_->end_of_document() : std::nullopt;
  const std::optional<int32_t> own_end = own ? own->end_of_document() : std::nullopt;
  bool has_same_tokens =
      has_fingerprints ? origin.info.fingerprint() == info_.fingerprint() : files_.has_vocabulary_of(stored);
  if (own && is_applied_) has_same_tokens = own->fingerprint() == info_.fingerprint();
  if (has_same_tokens && (!end || !own_end || end == own_end)) {
    // The model may know special ids that the named files do not give.
    if (origin.info.has_bos_id()) info_.set_bos_id(origin.info.bos_id());
    if (end) return;
    *info_.mutable_eos_ids() = origin.info.eos_ids();
    if (own_end) {
      inherit(origin);
      apply();
    }
  } else if (origin.resumed_key) {
    has_changed_ = true;
  } else {
    notes_.push_back(
        fmt::format("data.tokenizer={} differs from the tokenizer of {}", key, origin.folder.string()));
  }
}

int32_t TokenizerChoice::fit_vocab(const proto::ModelConfig& model) const {
  if (!model.has_vocab()) {
    if (is_applied_) return tokenizer_->vocab();
    if (recorded_vocab_) return *recorded_vocab_;
    throw InputError("token files do not give the vocabulary's size; set model.vocab");
  }
  if (is_applied_ && model.vocab() < std::max(tokenizer_->least_vocab(), end_of_document_.value_or(0) + 1)) {
    throw InputError("the model's vocabulary is {}, but the {} has {} ids", model.vocab(),
                     is_bytes(info_) ? "bytes tokenizer" : "tokenizer " + path_.string(),
                     tokenizer_->vocab());
  }
  return model.vocab();
}

void TokenizerChoice::describe_in(proto::Job& job) const {
  *job.mutable_tokenizer() = info_;
  if (end_of_document_) job.set_end_of_document(*end_of_document_);
  if (job.config().data().has_eod() && job.end_of_document() >= job.model().vocab()) {
    throw InputError("data.eod is the id {}, but the model's vocabulary is {}", job.end_of_document(),
                     job.model().vocab());
  }
  if (!is_applied_) return;
  if (is_bytes(info_)) {
    job.mutable_config()->mutable_data()->set_tokenizer(info_.kind());
  } else {
    job.set_tokenizer_path(path_.string());
  }
}

}  // namespace kerf

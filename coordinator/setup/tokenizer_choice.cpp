#include "coordinator/setup/tokenizer_choice.h"

#include <algorithm>

#include "checkpoint/export.h"
#include "checkpoint/manifest.h"
#include "core/file_names.h"
#include "core/hub_cache.h"
#include "core/input_limits.h"
#include "data/dataset.h"
#include "data/examples/chat_renderer.h"
#include "data/examples/chat_template.h"
#include "data/tokenizer/json/exported_tokenizer.h"
#include "data/tokenizer/json/settings.h"
#include "model/huggingface/config.h"
#include "model/huggingface/families.h"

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

bool has_same_ids_and_more(const Tokenizer& wider, const Tokenizer& own) {
  for (int32_t id = 0; id < own.vocab() && own.vocab() < wider.vocab(); ++id) {
    if (wider.decode(id) != own.decode(id)) return false;
  }
  return own.vocab() < wider.vocab();
}

}  // namespace

TokenizerChoice::TokenizerChoice(const proto::Config& config, const std::optional<TokenizerOrigin>& origin) {
  const proto::DataConfig& data = config.data();
  const DataKinds kinds = kinds_of(data);
  const std::string& key = data.tokenizer();
  const bool is_resumed = origin && origin->resumed_key;
  // A run that has a checkpoint no longer needs the files that it began with.
  const bool is_gone =
      origin && origin->resumed_key == key && key != ByteTokenizer::kName && !fs::exists(locate(key));
  if (!data.has_tokenizer() || is_gone) {
    if (origin) inherit(*origin);
    // Other tools' token files are never bytes by default.
    const bool is_in_doubt = kinds.text && kinds.unrecorded_tokens && kinds.recorded &&
                             kinds.recorded->record->tokenizer() == ByteTokenizer::kName;
    if (!origin && kinds.recorded && !is_in_doubt) adopt(*kinds.recorded->record, config.model());
    if (kinds.text && !is_applied_) choose_default(kinds.unrecorded_tokens, origin);
  } else {
    if (key == ByteTokenizer::kName) {
      choose_bytes();
    } else {
      choose_named(key, kinds.text, is_resumed && origin->info.stands_alone());
    }
    if (origin) compare_with(*origin, key);
  }
  if (kinds.recorded) hold_against(*kinds.recorded->record, kinds.recorded->path);
  choose_end_of_document(data, kinds.text);
  choose_start(data, kinds, is_resumed);
  choose_chat_template(data, kinds.conversations, origin);
  has_examples_ = kinds.examples;
  if (kinds.completions && fs::is_directory(path_) && find_chat_template(path_))
    notes_.emplace_back(
        "prompts and completions do not go through the chat template; to train for chat, write them as "
        "messages");
  notes_.insert(notes_.end(), kinds.notes.begin(), kinds.notes.end());
}

std::optional<int32_t> TokenizerChoice::vocab() const {
  return is_applied_ ? std::optional(tokenizer_->vocab()) : std::nullopt;
}

std::string TokenizerChoice::name() const {
  return is_bytes(info_) || path_.empty() ? info_.kind() : fs::absolute(path_).string();
}

// Then the model can be exported and prompted. Token files need no tokenizer, so one that has gone, changed
// or does not fit is done without.
void TokenizerChoice::adopt(const proto::Prepared& record, const proto::ModelConfig& model) {
  if (model.has_vocab() && model.vocab() < record.vocab()) return;
  if (record.tokenizer() == ByteTokenizer::kName) return choose_bytes();
  try {
    for (const bool stands_alone : {false, true}) {
      choose_named(record.tokenizer(), true, stands_alone);
      if (info_.fingerprint() == record.tokenizer_fingerprint()) return;
    }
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
  // The tokens that a tokenizer's settings add change the meaning of no other id.
  const auto is_of_file_alone = [&] {
    proto::TokenizerInfo alone = info_;
    alone.set_stands_alone(true);
    return is_applied_ && open_tokenizer(path_, alone)->fingerprint() == record.tokenizer_fingerprint();
  };
  if ((info_.has_fingerprint() && info_.fingerprint() != record.tokenizer_fingerprint() &&
       (record.has_start() || !is_of_file_alone())) ||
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
  if (!info_.has_fingerprint()) info_.set_fingerprint(record.tokenizer_fingerprint());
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
    if (const std::string advice = advice_on_snapshot(origin->folder); !advice.empty())
      throw InputError("{} has no tokenizer files{}; or set data.tokenizer", origin->folder.string(), advice);
    notes_.push_back(origin->folder.string() + " has no tokenizer files, so its ids are taken to be bytes");
    taken_for_bytes_ = origin->folder;
  }
  choose_bytes();
}

void TokenizerChoice::choose_named(const fs::path& name, bool has_text, bool stands_alone) {
  const fs::path path = locate(name);
  if (!fs::exists(path)) {
    throw InputError(
        "data.tokenizer={} does not exist; give `bytes`, a tokenizer.json, a SentencePiece model, or a "
        "folder with one{}",
        path.string(), advice_on_hub_name(name));
  }
  path_ = path;
  files_ = TokenizerFiles(path);
  if (!files_.has_vocabulary())
    throw InputError("data.tokenizer={} has no tokenizer.json{}", name.string(), advice_on_snapshot(path));
  // A checkpoint has in its manifest what a Hugging Face folder has in config.json.
  const fs::path folder = fs::is_directory(path) ? path : path.parent_path();
  if (fs::exists(manifest_path(folder))) info_ = read_manifest(folder).tokenizer();
  info_.set_kind(kExternal);
  if (stands_alone || (!fs::is_directory(path) && has_extension(path, ".model")))
    info_.set_stands_alone(true);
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
  const bool is_inherited = !data.has_eod() && !end_of_document_ && info_.has_eod();
  if (data.has_eod() || is_inherited) {
    const std::string& token = is_inherited ? info_.eod() : data.eod();
    const int32_t id = id_in_digits(token).value_or(-1);
    if (!is_applied_ && id < 0 && !apply_if_supported())
      throw InputError("data.eod={} needs a tokenizer; give the token's id, or set data.tokenizer", token);
    end_of_document_ = is_applied_ ? id_of_token(*tokenizer_, token, "data.eod") : id;
  }
  if (!end_of_document_ && has_text) end_of_document_ = tokenizer_->end_of_document();
  if (end_of_document_) {
    if (std::ranges::count(info_.eos_ids(), *end_of_document_) == 0) info_.add_eos_ids(*end_of_document_);
    info_.set_eod(std::to_string(*end_of_document_));
    return;
  }
  if (data.mask_documents() && !is_applied_) apply_if_supported();  // it may name another id than the model
  if (!info_.eos_ids().empty()) end_of_document_ = info_.eos_ids(0);
  if (is_applied_) end_of_document_ = tokenizer_->end_of_document();
  if (!has_text) return;
  throw InputError(
      "the tokenizer {} has no token to end documents with; set data.eod, or name one of its tokens as "
      "eos_token in a tokenizer_config.json beside its tokenizer.json",
      path_.string());
}

void TokenizerChoice::choose_start(const proto::DataConfig& data, const DataKinds& kinds, bool is_resumed) {
  const bool names_text = !is_among(lower_case(data.bos()), {"auto", "none"}) && !id_in_digits(data.bos());
  if (names_text && !is_applied_) apply_if_supported();
  std::optional<std::vector<int32_t>> ids =
      named_start(is_applied_ ? tokenizer_.get() : nullptr, data.bos(), "data.bos");
  const bool is_settled = ids || (is_resumed && info_.has_start());
  if (!ids && (is_applied_ || info_.has_start())) ids = start_of_document_of(*tokenizer_, info_);
  if (ids) info_.mutable_start()->mutable_ids()->Assign(ids->begin(), ids->end());
  if (!kinds.with_start) return;

  const proto::DocumentStart& prepared = kinds.with_start->record->start();
  if (ids && *ids != ids_of(prepared)) {
    const std::string difference =
        fmt::format("{} was prepared with --bos {}, where {} {}", kinds.with_start->path.string(),
                    describe_start(prepared), is_settled ? "this run has" : "its model or tokenizer has",
                    describe_start(info_.start()));
    if (is_settled)
      throw InputError("{}; prepare it again, or set data.bos={}", difference, describe_start(prepared));
    notes_.push_back(difference + ", so the run takes that");
  }
  *info_.mutable_start() = prepared;
}

void TokenizerChoice::choose_chat_template(const proto::DataConfig& data, bool has_conversations,
                                           const std::optional<TokenizerOrigin>& origin) {
  if (!has_conversations && !data.has_chat_template()) return;
  if (!files_.has_vocabulary()) {
    throw InputError(
        "conversations and chat templates need a tokenizer with special tokens; set model.from or "
        "data.tokenizer to a model's folder");
  }
  const fs::path folder = fs::is_directory(path_) ? path_ : path_.parent_path();
  // A run that has a checkpoint no longer needs the file that it began with.
  const bool is_gone =
      origin && origin->resumed_template == data.chat_template() && !fs::exists(locate(data.chat_template()));
  std::optional<proto::ChatTemplate> chat;
  if (data.has_chat_template()) {
    chat = named_chat_template(is_gone ? origin->folder : fs::path(data.chat_template()));
    files_.replace_chat_template(chat->source(), chat->source_with_tools());
  }
  if (!has_conversations) return;
  if (!chat) chat = find_chat_template(folder);
  if (!chat && origin && !differs_from_models_) chat = find_chat_template(origin->folder);
  if (!chat) {
    throw InputError(
        "the data has conversations, but {} has no chat template; set data.chat_template to a Jinja file, or "
        "to the folder of a model that has one",
        path_.string());
  }
  add_tokens_of(folder, *chat);
  const ChatRenderer renderer(*chat);
  if (!renderer.obstacle().empty()) {
    throw InputError(
        "{}, so the targets of conversations cannot be found; set data.chat_template to one that fits the "
        "tokenizer, or that has generation tags",
        renderer.obstacle());
  }
  // So that the trained model stops there, in transformers too.
  for (const std::string& token : renderer.end_tokens()) {
    const std::optional<int32_t> id = tokenizer_->find(token);
    if (!id || std::ranges::count(tokenizer_->encode(token), *id) == 0) {
      throw InputError(
          "the chat template ends turns with {}, which {} does not encode as one token; name the tokenizer's "
          "folder",
          printable(token), path_.string());
    }
    if (std::ranges::count(info_.eos_ids(), *id) == 0) info_.add_eos_ids(*id);
  }
  chat_ = std::move(chat);
}

// The model may know what the named files do not give.
void TokenizerChoice::take_special_ids(const TokenizerOrigin& origin) {
  if (origin.info.has_bos_id()) info_.set_bos_id(origin.info.bos_id());
  if (origin.info.has_pad_id()) info_.set_pad_id(origin.info.pad_id());
  if (origin.info.has_start()) *info_.mutable_start() = origin.info.start();
  for (const int32_t id : origin.info.eos_ids()) {
    if (std::ranges::count(info_.eos_ids(), id) == 0) info_.add_eos_ids(id);
  }
  if (!is_bytes(info_)) files_.complete_from(TokenizerFiles(origin.folder));
}

void TokenizerChoice::compare_with(const TokenizerOrigin& origin, const std::string& key) {
  const TokenizerFiles stored(origin.folder);
  const bool has_fingerprints = origin.info.has_fingerprint() && is_applied_;
  if (!is_bytes(origin.info) && !stored.has_vocabulary() && !has_fingerprints)
    return;  // nothing is known of it
  const std::unique_ptr<Tokenizer> own = open_if_supported(origin);
  constexpr int32_t kNone = -1;
  const int32_t end = is_applied_ ? tokenizer_->end_of_document().value_or(kNone) : kNone;
  const int32_t own_end = own ? own->end_of_document().value_or(kNone) : kNone;
  bool has_same_tokens =
      has_fingerprints ? origin.info.fingerprint() == info_.fingerprint() : files_.has_vocabulary_of(stored);
  if (own && is_applied_) has_same_tokens = own->fingerprint() == info_.fingerprint();
  extends_models_ = own && is_applied_ && !is_bytes(origin.info) && has_same_ids_and_more(*tokenizer_, *own);
  if (has_same_tokens || extends_models_) take_special_ids(origin);
  if (has_same_tokens && (end == kNone || own_end == kNone || end == own_end)) {
    if (origin.info.has_eod()) info_.set_eod(origin.info.eod());
    if (end != kNone || own_end == kNone) return;
    inherit(origin);
    apply();
  } else if (extends_models_ && !origin.resumed_key) {
    const TokenizerSettings settings(fs::is_directory(path_) ? path_ : path_.parent_path(),
                                     info_.stands_alone());
    if (const auto pad = settings.id_of(*tokenizer_, "pad_token")) info_.set_pad_id(*pad);
    if (own_end != kNone && end == kNone) info_.set_eod(std::to_string(own_end));
    if (!info_.has_start() && tokenizer_->start_of_document().empty()) {
      const std::vector<int32_t> start = own->start_of_document();
      info_.mutable_start()->mutable_ids()->Assign(start.begin(), start.end());
    }
  } else if (origin.resumed_key) {
    has_changed_ = true;
  } else {
    differs_from_models_ = true;
    notes_.push_back(
        fmt::format("data.tokenizer={} differs from the tokenizer of {}", key, origin.folder.string()));
  }
}

int32_t TokenizerChoice::grow_vocab(int32_t rows) const {
  if (!is_applied_ || is_bytes(info_)) return rows;
  const auto lacks_row = [&](int32_t id) { return id >= rows; };
  const bool grows = extends_models_ || differs_from_models_ || lacks_row(end_of_document_.value_or(0)) ||
                     std::ranges::any_of(info_.start().ids(), lacks_row);
  const bool is_near = extends_models_ || tokenizer_->least_vocab() <= rows;  // and so is no mistake
  return grows && is_near ? std::max(rows, tokenizer_->vocab()) : rows;
}

int32_t TokenizerChoice::fit_vocab(const proto::ModelConfig& model) const {
  if (!model.has_vocab()) {
    if (is_applied_) return tokenizer_->vocab();
    if (recorded_vocab_) return *recorded_vocab_;
    throw InputError("token files do not give the vocabulary's size; set model.vocab");
  }
  constexpr int kMostPaddedBytes = 512;
  if (taken_for_bytes_ && model.vocab() > kMostPaddedBytes) {
    throw InputError(
        "{} has no tokenizer files, and its {} ids are too many to be bytes; save its tokenizer there, or "
        "name it",
        taken_for_bytes_->string(), model.vocab());
  }
  if (is_applied_ && model.vocab() < std::max(tokenizer_->least_vocab(), end_of_document_.value_or(0) + 1)) {
    throw InputError(
        "the model's vocabulary is {}, but the {} has {} ids; raise model.vocab, or name another tokenizer",
        model.vocab(), is_bytes(info_) ? "bytes tokenizer" : "tokenizer " + path_.string(),
        tokenizer_->vocab());
  }
  return model.vocab();
}

// Reading the tokenizer once more takes time, and few families mind which it is.
std::optional<std::string> TokenizerChoice::export_obstacle(const proto::ModelConfig& model) const try {
  if (huggingface::family_for(model).forced_tokenizer.empty() || !info_.has_kind()) return std::nullopt;
  return why_not_exportable(
      model, is_bytes(info_) ? kPlainClass : export_tokenizer(path_, info_, model).tokenizer_class);
} catch (const InputError& obstacle) {
  return obstacle.what();
}

void TokenizerChoice::describe_in(proto::Job& job) const {
  *job.mutable_tokenizer() = info_;
  if (chat_) *job.mutable_chat_template() = *chat_;
  proto::DataConfig& data = *job.mutable_config()->mutable_data();
  if (has_examples_ && !data.has_pack()) data.set_pack(true);
  if (end_of_document_) job.set_end_of_document(*end_of_document_);
  if (job.config().data().has_eod() && job.end_of_document() >= job.model().vocab()) {
    throw InputError("data.eod is the id {}, but the model's vocabulary is {}", job.end_of_document(),
                     job.model().vocab());
  }
  for (const int32_t id : info_.start().ids()) {
    if (id >= job.model().vocab())
      throw InputError("documents start with the id {}, but the model's vocabulary is {}; set data.bos", id,
                       job.model().vocab());
  }
  if (!is_applied_) return;
  if (is_bytes(info_)) {
    data.set_tokenizer(info_.kind());
  } else {
    job.set_tokenizer_path(path_.string());
  }
}

}  // namespace kerf

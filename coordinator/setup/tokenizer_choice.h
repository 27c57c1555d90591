#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/tokenizer_files.h"
#include "coordinator/setup/data_kinds.h"
#include "data/tokenizer/tokenizer.h"
#include "proto/plan.pb.h"
#include "proto/prepared.pb.h"

namespace kerf {

// A model that a job starts from, and so may take its tokenizer from.
struct TokenizerOrigin {
  fs::path folder;
  proto::TokenizerInfo info;
  // The data.tokenizer of the run that saved it, if the job resumes that run.
  std::optional<std::string> resumed_key;
  std::optional<std::string> resumed_template;  // likewise, its data.chat_template
};

// Which tokenizer a job's ids belong to: data.tokenizer, else its model's own, else the one that its token
// files were prepared with, else bytes for raw text.
class TokenizerChoice {
 public:
  TokenizerChoice() = default;
  // Throws an InputError if there is text that it cannot read, or data that another tokenizer prepared.
  TokenizerChoice(const proto::Config& config, const std::optional<TokenizerOrigin>& origin);

  // For the job's text files, if it has any.
  const Tokenizer& for_text() const { return *tokenizer_; }
  std::string name() const;
  // What to store beside each checkpoint.
  const TokenizerFiles& files() const { return files_; }
  const std::vector<std::string>& notes() const { return notes_; }
  // Whether it is another than that of the checkpoint which the job resumes.
  bool has_changed() const { return has_changed_; }

  bool has_examples() const { return has_examples_; }
  // Null if it is not applied.
  const Tokenizer* applied() const { return is_applied_ ? tokenizer_.get() : nullptr; }

  // Its size, if it is applied.
  std::optional<int32_t> vocab() const;
  // The rows that a loaded model needs, if it has so many. Those of its own tokenizer may be left without.
  int32_t grow_vocab(int32_t rows) const;

  // The model's vocabulary, which must hold the tokenizer's and by default is just that.
  int32_t fit_vocab(const proto::ModelConfig& model) const;
  // Why that model could not be exported with it, if so.
  std::optional<std::string> export_obstacle(const proto::ModelConfig& model) const;
  // Once the job has its model: tells the workers, and fills in data.tokenizer of the job's config.
  void describe_in(proto::Job& job) const;

 private:
  void inherit(const TokenizerOrigin& origin);
  void choose_default(bool has_token_files, const std::optional<TokenizerOrigin>& origin);
  void choose_named(const fs::path& name, bool has_text, bool stands_alone = false);
  void choose_bytes();
  void apply();
  bool apply_if_supported();
  void adopt(const proto::Prepared& record, const proto::ModelConfig& model);
  void hold_against(const proto::Prepared& record, const fs::path& file);
  void choose_end_of_document(const proto::DataConfig& data, bool has_text);
  void choose_start(const proto::DataConfig& data, const DataKinds& kinds, bool is_resumed);
  void choose_chat_template(const proto::DataConfig& data, bool has_conversations,
                            const std::optional<TokenizerOrigin>& origin);
  void compare_with(const TokenizerOrigin& origin, const std::string& key);
  void take_special_ids(const TokenizerOrigin& origin);

  proto::TokenizerInfo info_;
  fs::path path_;  // of an external one
  TokenizerFiles files_;
  std::optional<int32_t> recorded_vocab_;  // by prepared data
  std::optional<int32_t> end_of_document_;
  std::optional<proto::ChatTemplate> chat_;  // for conversations
  std::optional<fs::path> taken_for_bytes_;  // a model that has no tokenizer files
  bool has_examples_ = false;
  bool has_changed_ = false;
  bool extends_models_ = false;  // it has the tokens of the model's own under the same ids, and more
  bool differs_from_models_ = false;
  bool is_applied_ = false;  // if not, `tokenizer_` is only a stand-in, and there is no text
  std::unique_ptr<Tokenizer> tokenizer_ = std::make_unique<ByteTokenizer>();
  std::vector<std::string> notes_;
};

}  // namespace kerf

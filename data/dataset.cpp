#include "data/dataset.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/checksum.h"
#include "core/error.h"
#include "data/prepared_record.h"
#include "data/token_file.h"

namespace kerf {
namespace {

class EncodedText final : public TokenSource {
 public:
  EncodedText(const RawText& text, const Encoding& encoding) : path_(text.source.path()) {
    const auto keep = [&](std::span<const int32_t> ids, std::span<const size_t> ends) {
      for (const size_t end : ends) starts_.push_back(static_cast<int64_t>(ids_.size() + end));
      ids_.insert(ids_.end(), ids.begin(), ids.end());
    };
    TextCounts counts = encode_documents(text.files, encoding, keep);
    notes_ = std::move(counts.notes);
    if (counts.examples) sample_len_ = counts.examples->sample_len();
    ids_.shrink_to_fit();
  }

  const std::vector<std::string>& notes() const { return notes_; }
  std::string path() const override { return path_; }
  int64_t size() const override { return std::ssize(ids_); }
  int64_t sample_len() const override { return sample_len_; }
  void read(int64_t first, std::span<int64_t> ids) const override {
    std::copy_n(ids_.begin() + first, ids.size(), ids.begin());
  }
  void find_starts(Range tokens, std::vector<int64_t>& starts) const override {
    starts.insert(starts.end(), std::ranges::lower_bound(starts_, tokens.begin),
                  std::ranges::lower_bound(starts_, tokens.end));
  }

 private:
  std::string path_;
  int64_t sample_len_ = 0;
  std::vector<int32_t> ids_;
  std::vector<int64_t> starts_;
  std::vector<std::string> notes_;
};

class SourceOpener {
 public:
  SourceOpener(const OpenText& open_text, const proto::DocumentStart& start)
      : open_text_(open_text), start_(ids_of(start)) {}

  // Appends what it opens to `opened`.
  Corpus open(const proto::DataSource& source, const std::vector<DataFile>& files,
              std::vector<DigestibleFile>& opened) {
    Corpus corpus;
    int texts = 0;
    for (auto file = files.begin(); file != files.end(); corpus.add(opened.back().tokens)) {
      const auto tokens = std::find_if(file, files.end(), [&](const DataFile& later) {
        return later.holds_tokens() || later.examples != file->examples;
      });
      if (tokens == file) {
        opened.push_back(open_tokens(*file++));
        continue;
      }
      const auto text = open_text_({source, texts++, {file, tokens}});
      const auto* prefix = std::get_if<std::string>(&text);
      opened.push_back(prefix != nullptr ? open_tokens(megatron_file(*prefix + ".bin"))
                                         : DigestibleFile{std::get<1>(text), true});
      file = tokens;
    }
    return corpus;
  }

  int32_t largest_id() const { return largest_id_; }

 private:
  DigestibleFile open_tokens(const DataFile& file) {
    constexpr int kMostKeptOpen = 128;  // of the usual 1,024 descriptors, MPI needs many
    const bool stays_open = opened_++ < kMostKeptOpen;
    const std::string mark = fmt::format("{} {}", file_mark(file.path), static_cast<int>(file.format));
    if (!file.record) return {open_token_file(file, stays_open), false, mark};
    largest_id_ = std::max(largest_id_, file.record->largest_id());
    if (!file.record->has_start() && !start_.empty())
      return {open_with_starts(file, start_, stays_open), true,
              fmt::format("{} {}", mark, fmt::join(start_, ","))};
    const bool is_as_made = file.record->bin_modified() == time_of_modification(file.path);
    return {open_token_file(file, stays_open), true, mark, is_as_made ? file.record->digest() : ""};
  }

  const OpenText& open_text_;
  std::vector<int32_t> start_;
  int opened_ = 0;
  int32_t largest_id_ = 0;
};

Mixture empty_mixture(const DataSources& sources) {
  const std::vector<double> weights = weights_of(sources);
  return {std::vector<Corpus>(weights.size()), weights};
}

Corpus& corpus_for(Mixture& mixture, int source) {
  return mixture.sources[mixture.is_blend() ? source : 0];
}

// The same however a source is spelled. It need not exist.
fs::path usual_name(const fs::path& source) {
  std::error_code unreadable;
  fs::path path = fs::weakly_canonical(fs::absolute(source), unreadable);
  if (unreadable) return source;
  if (fs::is_directory(path, unreadable)) return path / "";
  return path.extension() == ".bin" || path.extension() == ".idx" ? path.replace_extension() : path;
}

void check_weights(const DataSources& sources, std::string_view key) {
  const auto weighted = std::ranges::find_if(sources, &proto::DataSource::has_weight);
  if (weighted == sources.end()) return;
  std::set<std::pair<fs::path, std::string>> seen;
  for (const proto::DataSource& source : sources) {
    if (!source.has_weight()) {
      throw InputError("data.{} gives {} a weight, but not {}; give one to every source, or to none", key,
                       weighted->path(), source.path());
    }
    if (!seen.emplace(usual_name(source.path()), source.field()).second)
      throw InputError("data.{} blends {} twice, which would pair its samples; add the weights up", key,
                       source.path());
  }
  if (std::ranges::none_of(sources, [](const proto::DataSource& source) { return source.weight() > 0; }))
    throw InputError("every weight of data.{} is 0", key);
}

// With what a split holds out.
Dataset open_training(const proto::DataConfig& data, SourceOpener& opener) {
  check_sources(data);
  const bool is_split = data.validation_split() > 0;
  Dataset dataset{empty_mixture(data.train()), empty_mixture(is_split ? data.train() : data.validation())};
  const std::vector<std::vector<DataFile>> files = list_training_files(data);
  for (int i = 0; i < data.train_size(); ++i) {
    const Corpus whole = opener.open(data.train(i), files[i], dataset.training_files);
    int64_t cut = whole.size() - std::llround(data.validation_split() * static_cast<double>(whole.size()));
    if (is_split && whole.has_examples()) cut -= cut % data.seq_len();
    corpus_for(dataset.training, i).add(whole, {0, cut});
    if (!is_split) continue;
    Corpus& held_out = corpus_for(dataset.validation, i);
    held_out.add(whole, {cut, whole.size()});
    if (dataset.validation.is_blend()) held_out.close();
    if (dataset.validation.is_blend() && held_out.samples(data.seq_len()) == 0)
      dataset.validation.weights[i] = 0;
  }
  for (Corpus& corpus : dataset.training.sources) corpus.close();
  return dataset;
}

}  // namespace

int64_t Mixture::tokens() const {
  int64_t tokens = 0;
  for (const Corpus& source : sources) tokens += source.size();
  return tokens;
}

DataIdentity identify(const Mixture& mixture) {
  if (!mixture.is_blend()) return {mixture.sources.front().fingerprint(mixture.tokens())};
  DataIdentity identity;
  std::string all = to_hexadecimal(Blend(mixture.weights).checksum());
  for (const Corpus& corpus : mixture.sources) {
    proto::SourceInfo& source = identity.sources.emplace_back();
    source.set_tokens(corpus.size());
    source.set_fingerprint(corpus.fingerprint(corpus.size(), Mixture::kWindowsOfASource));
    all += source.fingerprint();
  }
  identity.fingerprint = to_hexadecimal(checksum_of(all));
  return identity;
}

std::vector<double> weights_of(const DataSources& sources) {
  if (sources.empty() || !sources[0].has_weight()) return {1};
  std::vector<double> weights(sources.size());
  std::ranges::transform(sources, weights.begin(), &proto::DataSource::weight);
  return weights;
}

OpenText text_in_memory(const Encoding& encoding, std::vector<std::string>* notes) {
  return [encoding, notes](const RawText& text) {
    auto encoded = std::make_shared<const EncodedText>(text, encoding);
    if (notes != nullptr) notes->insert(notes->end(), encoded->notes().begin(), encoded->notes().end());
    return encoded;
  };
}

OpenText text_prepared_as(const google::protobuf::RepeatedPtrField<std::string>& prefixes) {
  return [prefixes, next = 0](const RawText& text) mutable {
    if (next == prefixes.size())
      throw InputError("{} has text that was not there at the launch", text.source.path());
    return prefixes[next++];
  };
}

void check_sources(const proto::DataConfig& data) {
  check_weights(data.train(), "train");
  check_weights(data.validation(), "validation");
  if (data.validation_split() > 0 && !data.validation().empty())
    throw InputError("data.validation and data.validation_split both give validation data; leave one out");
}

Dataset open_training_data(const proto::DataConfig& data, const OpenText& open_text,
                           const proto::DocumentStart& start) {
  SourceOpener opener(open_text, start);
  return open_training(data, opener);
}

Dataset open_dataset(const proto::DataConfig& data, const OpenText& open_text,
                     const proto::DocumentStart& start) {
  SourceOpener opener(open_text, start);
  Dataset dataset = open_training(data, opener);
  std::vector<DigestibleFile> unused;
  for (int i = 0; i < data.validation_size(); ++i) {
    const Corpus whole =
        opener.open(data.validation(i), list_validation_files(data.validation(i), data), unused);
    corpus_for(dataset.validation, i).add(whole, {0, whole.size()});
  }
  for (Corpus& corpus : dataset.validation.sources) corpus.close();
  dataset.largest_id = opener.largest_id();
  return dataset;
}

Encoding encoding_of(const proto::DataCursor& cursor, const Tokenizer& tokenizer, int threads) {
  const proto::DataConfig& data = cursor.config().data();
  return {.tokenizer = tokenizer,
          .end_of_document = cursor.has_end_of_document() ? cursor.end_of_document()
                                                          : tokenizer.end_of_document().value_or(0),
          .skips_bad_lines = data.skip_bad_lines(),
          .threads = threads,
          .start = ids_of(cursor.tokenizer().start()),
          .examples = {.sample_len = data.seq_len(),
                       .packs = data.pack() || !data.has_pack(),
                       .chat = cursor.chat_template()}};
}

}  // namespace kerf

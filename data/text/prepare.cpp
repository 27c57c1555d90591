#include "data/text/prepare.h"

#include <google/protobuf/util/json_util.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <future>
#include <system_error>
#include <thread>
#include <utility>

#include "core/checksum.h"
#include "core/units.h"
#include "data/text/megatron_writer.h"
#include "data/text/output_lock.h"
#include "proto/json.h"

namespace kerf {
namespace {

// In the order in which they take their places. Without its index, a pair is accepted by no reader.
constexpr std::array<std::string_view, 3> kOutputSuffixes{".bin", kPreparedSuffix, ".idx"};

// Listings of data folders skip it.
fs::path hidden_beside(const fs::path& prefix, std::string_view suffix) {
  return prefix.parent_path() / fmt::format(".{}{}", prefix.filename().string(), suffix);
}

fs::path draft_of(const fs::path& prefix, std::string_view suffix) {
  return hidden_beside(prefix, fmt::format("{}.partial", suffix));
}

// The outputs under hidden names. Only the holder of the lock may have them.
class OutputDrafts {
 public:
  explicit OutputDrafts(std::string prefix) : prefix_(std::move(prefix)) {
    for (size_t i = 0; i < drafts_.size(); ++i) drafts_[i] = path(kOutputSuffixes[i]);
  }
  OutputDrafts(const OutputDrafts&) = delete;
  OutputDrafts& operator=(const OutputDrafts&) = delete;
  ~OutputDrafts() {
    for (const fs::path& draft : drafts_) ::unlink(draft.c_str());
  }

  fs::path path(std::string_view suffix) const { return draft_of(prefix_, suffix); }

  // The old index goes first and the new one comes last, so files that have one are all of the same run.
  void commit() const {
    const fs::path folder = fs::absolute(prefix_).parent_path();
    fs::remove(prefix_ + ".idx");
    for (const std::string_view suffix : kOutputSuffixes) {
      sync_path(folder);
      fs::rename(path(suffix), prefix_ + std::string(suffix));
    }
    sync_path(folder);
  }

 private:
  std::string prefix_;
  std::array<fs::path, kOutputSuffixes.size()> drafts_;
};

// One making of the files at a prefix.
class Preparer {
 public:
  Preparer(std::span<const DataFile> files, const Encoding& encoding, const std::string& prefix)
      : files_(files), encoding_(encoding), prefix_(prefix), lock_(hidden_beside(prefix, ".lock")) {
    if (const fs::path name = fs::path(prefix).filename(); name.empty() || name == "." || name == "..")
      throw InputError("the output '{}' lacks a name for its files, as in data/tokens", prefix);
    record_.set_tokenizer_fingerprint(encoding.tokenizer.fingerprint());
    record_.set_vocab(encoding.tokenizer.vocab());
    record_.set_end_of_document(encoding.end_of_document);
    stamp_inputs();
  }

  bool try_to_lock() {
    make_folder(fs::absolute(prefix_).parent_path());
    return lock_.try_to_take();
  }

  // The progress is what the holder of the lock has written.
  void wait() const {
    std::error_code absent;
    const uintmax_t written = fs::file_size(draft_of(prefix_, ".bin"), absent);
    encoding_.report(absent ? 0 : static_cast<int64_t>(written), 0);
    std::this_thread::sleep_for(kProgressPeriod);
  }

  std::optional<Preparation> reuse() const {
    std::optional<proto::Prepared> old;
    try {
      old = read_prepared(prefix_);
    } catch (const InputError&) {
      return std::nullopt;
    }
    const auto has_size = [&](const char* suffix, int64_t size) {
      std::error_code failure;
      return std::cmp_equal(fs::file_size(prefix_ + suffix, failure), size);
    };
    const bool is_fresh = old && old->input_stamp() == record_.input_stamp() &&
                          old->tokenizer_fingerprint() == record_.tokenizer_fingerprint() &&
                          old->end_of_document() == record_.end_of_document() &&
                          has_size(".bin", old->bin_bytes()) && has_size(".idx", old->idx_bytes());
    if (!is_fresh) return std::nullopt;
    Preparation reused{.record = *old, .is_reused = true};
    if (old->skipped_lines() > 0) {
      reused.notes.push_back(fmt::format("skipped {} when {}.bin was prepared",
                                         counted(old->skipped_lines(), "bad line"), prefix_));
    }
    return reused;
  }

  Preparation make(const std::string& tokenizer_name) {
    const OutputDrafts drafts(prefix_);
    MegatronWriter writer(drafts.path(".bin"), drafts.path(".idx"), record_.vocab());
    TextCounts counts = encode_documents(files_, encoding_, std::bind_front(&MegatronWriter::write, &writer));
    // A disk may take minutes to catch up.
    std::future<void> finished = std::async(std::launch::async, [&] { writer.finish(); });
    do {
      encoding_.report(input_bytes_, input_bytes_);
    } while (finished.wait_for(kProgressPeriod) != std::future_status::ready);
    finished.get();

    record_.set_tokenizer(tokenizer_name);
    record_.set_documents(counts.documents);
    record_.set_tokens(counts.tokens);
    record_.set_skipped_lines(counts.skipped_lines);
    record_.set_bin_bytes(static_cast<int64_t>(fs::file_size(drafts.path(".bin"))));
    record_.set_idx_bytes(static_cast<int64_t>(fs::file_size(drafts.path(".idx"))));
    const File record(drafts.path(kPreparedSuffix), File::Mode::replace);
    record.write(proto::to_json(record_, 2) + "\n");
    record.sync();
    drafts.commit();
    return {.record = record_, .notes = std::move(counts.notes)};
  }

 private:
  // Before they are read, so that a change made meanwhile leaves the result stale.
  void stamp_inputs() {
    const std::vector<struct stat> outputs = existing_outputs();
    uint64_t stamp = encoding_.skips_bad_lines ? 1 : 0;
    for (const DataFile& file : files_) {
      struct stat status{};
      if (::stat(file.path.c_str(), &status) != 0) {
        const std::string reason = std::generic_category().message(errno);
        throw InputError("cannot read {}: {}", file.path.string(), reason);
      }
      for (const struct stat& output : outputs) {
        if (output.st_dev == status.st_dev && output.st_ino == status.st_ino)
          throw InputError("the output {} would overwrite the input {}", prefix_, file.path.string());
      }
      stamp = checksum_of(fmt::format("{} {} {}.{} {}.{} {} {} {}\n{}", stamp, status.st_size,
                                      status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                                      status.st_ctim.tv_nsec, static_cast<int>(file.format),
                                      file.format == proto::DATA_FORMAT_AUTO && file.is_named, file.field,
                                      fs::absolute(file.path).lexically_normal().string()));
      input_bytes_ += status.st_size;
      encoding_.report(0, input_bytes_);
    }
    record_.set_input_stamp(to_hexadecimal(stamp));
  }

  std::vector<struct stat> existing_outputs() const {
    std::vector<struct stat> outputs;
    for (const std::string_view suffix : kOutputSuffixes) {
      const std::string path = prefix_ + std::string(suffix);
      struct stat status{};
      if (::stat(path.c_str(), &status) != 0) continue;
      if (S_ISDIR(status.st_mode)) throw InputError("cannot write {}: it is a folder", path);
      outputs.push_back(status);
    }
    return outputs;
  }

  std::span<const DataFile> files_;
  const Encoding& encoding_;
  std::string prefix_;
  OutputLock lock_;
  proto::Prepared record_;
  int64_t input_bytes_ = 0;
};

}  // namespace

Preparation prepare(std::span<const DataFile> files, const Encoding& encoding,
                    const std::string& tokenizer_name, const std::string& prefix) {
  Preparer preparer(files, encoding, prefix);
  if (!preparer.try_to_lock())
    throw InputError("another process is preparing {}; wait for it, or choose another output", prefix);
  return preparer.make(tokenizer_name);
}

Preparation prepare_unless_fresh(std::span<const DataFile> files, const Encoding& encoding,
                                 const std::string& tokenizer_name, const std::string& prefix) {
  Preparer preparer(files, encoding, prefix);
  // Fresh files need no lock, so their folder may be read-only.
  if (std::optional<Preparation> reused = preparer.reuse()) return *reused;
  while (!preparer.try_to_lock()) preparer.wait();
  if (std::optional<Preparation> reused = preparer.reuse()) return *reused;
  return preparer.make(tokenizer_name);
}

std::optional<proto::Prepared> read_prepared(const std::string& prefix) {
  constexpr uintmax_t kLargestRecord = 1 << 20;
  const std::string path = prefix + std::string(kPreparedSuffix);
  std::error_code failure;
  if (!fs::exists(path, failure)) return std::nullopt;
  proto::Prepared record;
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;  // a later kerf may add some
  const bool is_sound = fs::file_size(path, failure) <= kLargestRecord &&
                        google::protobuf::util::JsonStringToMessage(read_file(path), &record, options).ok() &&
                        record.has_tokenizer_fingerprint() && record.has_tokens() &&
                        record.has_end_of_document() && 0 <= record.end_of_document() &&
                        record.end_of_document() < record.vocab();
  if (!is_sound)
    throw InputError("{} is damaged; prepare the data again, or remove that file to use them unchecked",
                     path);
  return record;
}

}  // namespace kerf

#include "data/text/encode_documents.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "core/unicode.h"
#include "core/units.h"
#include "data/examples/example_encoder.h"
#include "data/examples/example_record.h"
#include "data/examples/packer.h"
#include "data/text/batch_reader.h"
#include "data/text/json_line.h"

namespace kerf {
namespace {

struct EncodedBatch {
  TextBatch text;
  std::vector<int32_t> ids;
  std::vector<size_t> document_ends;
  int64_t good_lines = 0;
  int64_t bad_lines = 0;
  std::string first_bad_line;
};

// One thread's means of turning batches into ids.
class BatchEncoder {
 public:
  explicit BatchEncoder(const Encoding& encoding) : encoding_(encoding) {}

  // A fault that it finds replaces the reader's, which lies later.
  void encode(EncodedBatch& batch) {
    batch.ids.clear();
    batch.document_ends.clear();
    batch.good_lines = batch.bad_lines = 0;
    try {
      if (!encoder_) encoder_ = encoding_.tokenizer.encoder();
      std::string_view bytes = batch.text.bytes;
      for (const TextPart& part : batch.text.parts) {
        const std::string_view text = bytes.substr(0, part.size);
        switch (part.kind) {
          case TextPart::Kind::text: encode_text(part, text, batch); break;
          case TextPart::Kind::lines: encode_lines(part, text, batch); break;
          case TextPart::Kind::record:
            part.file->examples == ExampleKind::none
                ? encode_record(text, batch)
                : encode_example(*part.file, part.first_line, text, batch);
            break;
          case TextPart::Kind::bad_record: count_bad_record(*part.file, part.first_line, text, batch); break;
        }
        bytes.remove_prefix(part.size);
      }
    } catch (...) {
      batch.text.fault = std::current_exception();
    }
  }

 private:
  void encode_text(const TextPart& part, std::string_view text, EncodedBatch& batch) {
    if (const size_t at = std::min(find_invalid_utf8(text), text.find('\0')); at != std::string_view::npos) {
      throw InputError("{}:{}: byte {:#04x} is not UTF-8 text; convert the file, or leave it out of the data",
                       part.file->path.string(), part.first_line + count_newlines(text.substr(0, at)),
                       static_cast<uint8_t>(text[at]));
    }
    if (batch.text.fault) return;
    if (!part.continues) start_document(batch);
    if (!text.empty() || !part.continues) encoder_->encode(text, part.continues, batch.ids);
    if (part.ends_file) end_document(batch);
  }

  void encode_lines(const TextPart& part, std::string_view text, EncodedBatch& batch) {
    for (int64_t number = part.first_line; !text.empty(); ++number) {
      std::string_view line = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(line.size() + 1, text.size()));
      if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());  // of joined files
      if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
      if (part.file->examples != ExampleKind::none) {
        encode_example(*part.file, number, line, batch);
        continue;
      }
      const JsonLine json =
          read_json_line(line, part.file->field, is_columnar(part.file->format) ? "row" : "line");
      json.fault.empty() ? encode_record(json.text, batch)
                         : count_bad_record(*part.file, number, json.fault, batch);
    }
  }

  void encode_record(std::string_view text, EncodedBatch& batch) {
    start_document(batch);
    encoder_->encode(text, false, batch.ids);
    end_document(batch);
    ++batch.good_lines;
  }

  void encode_example(const DataFile& file, int64_t line, std::string_view json, EncodedBatch& batch) try {
    ExampleEncoder& encoder = examples_ ? *examples_ : examples_.emplace(encoding_);
    std::ranges::copy(encoder.encode(json, file.examples), std::back_inserter(batch.ids));
    batch.document_ends.push_back(batch.ids.size());
    ++batch.good_lines;
  } catch (const BadExample& fault) {
    count_bad_record(file, line, fault.what(), batch);
  } catch (const InputError& fault) {
    throw InputError("{}: {}", file.place_of(line), fault.what());
  }

  void count_bad_record(const DataFile& file, int64_t line, std::string_view fault,
                        EncodedBatch& batch) const {
    if (batch.bad_lines++ > 0) return;
    batch.first_bad_line = fmt::format("{}: {}", file.place_of(line), fault);
    if (encoding_.skips_bad_lines) return;
    throw InputError(
        "{}; to skip and count such lines, set data.skip_bad_lines=true (for prepare, --skip-bad-lines)",
        batch.first_bad_line);
  }

  void start_document(EncodedBatch& batch) const {
    batch.ids.insert(batch.ids.end(), encoding_.start.begin(), encoding_.start.end());
  }

  void end_document(EncodedBatch& batch) const {
    batch.ids.push_back(encoding_.end_of_document);
    batch.document_ends.push_back(batch.ids.size());
  }

  const Encoding& encoding_;
  std::unique_ptr<Encoder> encoder_;
  std::optional<ExampleEncoder> examples_;
};

// Threads take turns to read a batch, and encode side by side. The batches come out in the order of reading.
class EncodingThreads {
 public:
  EncodingThreads(BatchReader& reader, const Encoding& encoding)
      : reader_(reader), slots_(2 * static_cast<size_t>(encoding.threads) + 1) {
    for (int i = 0; i < encoding.threads; ++i)
      threads_.emplace_back([this, &encoding](const std::stop_token& stop) { work(encoding, stop); });
  }
  EncodingThreads(const EncodingThreads&) = delete;
  EncodingThreads& operator=(const EncodingThreads&) = delete;
  ~EncodingThreads() {
    for (std::jthread& thread : threads_) thread.request_stop();
  }

  // Null if it is not ready in time.
  const EncodedBatch* await_next() {
    std::unique_lock lock(mutex_);
    const Slot& slot = slots_[released_ % slots_.size()];
    return ready_.wait_for(lock, kProgressPeriod, [&] { return slot.is_ready; }) ? &slot.batch : nullptr;
  }

  // Of the batch just awaited. Returns whether another follows.
  bool release() {
    const std::scoped_lock lock(mutex_);
    Slot& slot = slots_[released_++ % slots_.size()];
    slot.is_ready = false;
    bytes_held_ -= slot.batch.text.bytes.size();
    if (slot.batch.text.bytes.size() > kMostBytesKept) std::exchange(slot.batch, {});
    may_read_.notify_one();
    return !has_read_all_ || released_ < read_;
  }

 private:
  static constexpr size_t kMostBytesKept = 8 << 20;  // a slot gives back the memory of a larger batch

  struct Slot {
    EncodedBatch batch;
    bool is_ready = false;
  };

  void work(const Encoding& encoding, const std::stop_token& stop) {
    BatchEncoder encoder(encoding);
    std::unique_lock lock(mutex_);
    const auto may_read = [&] {
      const bool has_room = read_ - released_ < slots_.size() && bytes_held_ < kLongestStretch;
      return has_room && !is_reading_ && !has_read_all_;
    };
    while (may_read_.wait(lock, stop, may_read) && !stop.stop_requested()) {
      Slot& slot = slots_[read_++ % slots_.size()];
      is_reading_ = true;
      lock.unlock();
      const bool has_more = reader_.fill(slot.batch.text);
      lock.lock();
      is_reading_ = false;
      has_read_all_ = !has_more;
      bytes_held_ += slot.batch.text.bytes.size();
      lock.unlock();
      may_read_.notify_one();
      encoder.encode(slot.batch);
      lock.lock();
      slot.is_ready = true;
      ready_.notify_one();
    }
  }

  BatchReader& reader_;
  std::mutex mutex_;
  std::condition_variable_any may_read_;
  std::condition_variable ready_;
  std::vector<Slot> slots_;  // a ring
  size_t read_ = 0;
  size_t released_ = 0;
  size_t bytes_held_ = 0;
  bool is_reading_ = false;
  bool has_read_all_ = false;
  std::vector<std::jthread> threads_;  // last, to be joined first
};

int64_t bytes_on_disk(std::span<const DataFile> files, const Encoding& encoding) {
  int64_t total = 0;
  for (const DataFile& file : files) {
    std::error_code failure;  // the reader reports it, in its turn
    const uintmax_t size = fs::file_size(file.path, failure);
    if (!failure) total += static_cast<int64_t>(size);
    encoding.report(0, total);
  }
  return total;
}

}  // namespace

std::string name_of_files(std::span<const DataFile> files) {
  return files[0].path.string() +
         (files.size() > 1 ? " and " + counted(std::ssize(files) - 1, "other file") : "");
}

TextCounts encode_documents(std::span<const DataFile> files, const Encoding& encoding, const IdSink& sink) {
  ensure(!files.empty() && encoding.threads > 0, "encoding needs a file and a thread");
  const int64_t total = bytes_on_disk(files, encoding);
  BatchReader reader(files, encoding.tokenizer);
  EncodingThreads threads(reader, encoding);
  TextCounts counts;
  const bool has_examples = files[0].examples != ExampleKind::none;
  Packer packer(encoding.examples.sample_len, encoding.examples.packs,
                [&](std::span<const int32_t> sample) { sink(sample, std::array{sample.size()}); });
  int64_t done = 0;
  int64_t good_lines = 0;
  std::string first_bad_line;
  for (bool has_more = true; has_more; encoding.report(done, total)) {
    const EncodedBatch* batch = threads.await_next();
    if (batch == nullptr) continue;
    if (batch->text.fault) std::rethrow_exception(batch->text.fault);
    if (has_examples) {
      for (size_t begin = 0; const size_t end : batch->document_ends)
        packer.add(std::span(batch->ids).first(end).subspan(std::exchange(begin, end)));
    } else {
      sink(batch->ids, batch->document_ends);
    }
    counts.documents += std::ssize(batch->document_ends);
    counts.tokens += std::ssize(batch->ids);
    if (counts.skipped_lines == 0 && batch->bad_lines > 0) first_bad_line = batch->first_bad_line;
    counts.skipped_lines += batch->bad_lines;
    good_lines += batch->good_lines;
    done = std::min(batch->text.bytes_read, total);
    has_more = threads.release();
  }

  if (counts.skipped_lines > 0 && good_lines == 0)
    throw InputError("every line is bad, starting with {}", first_bad_line);
  if (counts.documents == 0) throw InputError("there is no document in {}", name_of_files(files));
  counts.notes = reader.notes();
  if (has_examples) {
    const proto::ExampleCounts& packed = counts.examples.emplace(packer.finish());
    if (packed.kept() == 0) {
      throw InputError(
          "no example of {} has a target within its first {} tokens, the length of a sample; "
          "targets are the assistant's turns, completions, or labelled ids",
          name_of_files(files), packed.sample_len());
    }
    counts.tokens = packed.samples() * packed.sample_len();
    counts.notes.push_back(describe_examples(packed, name_of_files(files)));
  }
  if (counts.skipped_lines > 0) {
    counts.notes.push_back(fmt::format("skipped {}, starting with {}",
                                       counted(counts.skipped_lines, "bad line"), first_bad_line));
  }
  return counts;
}

}  // namespace kerf

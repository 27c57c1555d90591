#pragma once

#include <exception>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "core/error.h"

namespace kerf {

// A fault in a file's bytes. It gives only the cause: whoever counts the lines adds the place.
class StreamFault : public InputError {
 public:
  using InputError::InputError;
};

// Bytes, a block at a time.
class Blocks {
 public:
  static constexpr size_t kBytes = 128 << 10;

  virtual ~Blocks() = default;

  // Valid until the next call, and empty at the end. A StreamFault comes after the bytes that precede it.
  virtual std::string_view next() = 0;
};

// Lets the first block be seen before it is taken.
class PeekedBlocks final : public Blocks {
 public:
  explicit PeekedBlocks(std::unique_ptr<Blocks> source)
      : source_(std::move(source)), head_(source_->next()) {}

  std::string_view head() const { return head_; }
  void skip(size_t bytes) { head_.remove_prefix(bytes); }
  std::string_view next() override { return head_.empty() ? source_->next() : std::exchange(head_, {}); }

 private:
  std::unique_ptr<Blocks> source_;
  std::string_view head_;
};

// The output of a decoder, in blocks that are full but for the last.
class DecodedBlocks : public Blocks {
 public:
  std::string_view next() final {
    std::span<char> room(block_);
    try {
      while (!fault_ && !has_ended_ && room.size() >= kLeastRoom) {
        // A decoder may still hold output when its input has run out.
        if (input_.empty() && !was_full_) input_ = source_->next();
        has_ended_ = input_.empty() && !was_full_;
        has_ended_ ? finish() : decode(input_, room);
        was_full_ = room.size() < kLeastRoom;
      }
    } catch (const StreamFault&) {
      fault_ = std::current_exception();
    }
    if (fault_ && room.size() == block_.size()) std::rethrow_exception(fault_);
    return {block_.data(), block_.size() - room.size()};
  }

 protected:
  static constexpr size_t kLeastRoom = 4;  // for one character

  explicit DecodedBlocks(std::unique_ptr<Blocks> source) : source_(std::move(source)), block_(kBytes, '\0') {}

  // Takes from the front of both, also before it throws. The input may be empty.
  virtual void decode(std::string_view& input, std::span<char>& room) = 0;
  // Throws if the input may not end here.
  virtual void finish() const = 0;

 private:
  std::unique_ptr<Blocks> source_;
  std::string_view input_;
  std::string block_;
  std::exception_ptr fault_;
  bool was_full_ = false;
  bool has_ended_ = false;
};

}  // namespace kerf

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizer/steps/pattern.h"
#include "data/tokenizer/steps/seam.h"

namespace kerf {

// What lies before a text: nothing; the rest of the same text, which was cut off; or another text or token.
enum class TextStart : uint8_t { document, cut, boundary };

class TextSink {
 public:
  virtual ~TextSink() = default;

  virtual void take(std::string_view text, TextStart start) = 0;  // UTF-8, not empty
  virtual void take_id(int32_t id) = 0;
};

// What one thread keeps for one step.
struct StepState {
  void pass(std::string_view text, TextStart start) const {
    if (!text.empty()) next->take(text, start);
  }
  // Bytes `begin` to `end` of a text with that start.
  void pass(std::string_view text, TextStart start, size_t begin, size_t end) const {
    pass({text.data() + begin, end - begin}, begin == 0 ? start : TextStart::boundary);
  }

  TextSink* next = nullptr;
  std::string buffer;
  Matcher matcher;
};

// A stage on the way from a document to its words: a search for added tokens, a normalizer, or a
// pre-tokenizer.
class TextStep {
 public:
  virtual ~TextStep() = default;

  // Passes on the texts and ids that this text becomes.
  virtual void apply(std::string_view text, TextStart start, StepState& state) const = 0;
  // Whether the two sides of the seam, taken apart, become what they would together, whatever else the text
  // holds. If so, the seam is updated for the next step. When in doubt, false.
  virtual bool allows_cut(Seam& seam) const = 0;
  // Whether it adds to the start of a text, and so matters even to a seam between words.
  virtual bool adds_prefix() const { return false; }
  // Its rule. Fingerprints are made of this, so it must never change.
  virtual std::string describe() const = 0;
};

using TextSteps = std::vector<std::unique_ptr<const TextStep>>;

// One thread's run of the steps, each of which feeds the next. They and `last` must outlive it.
class StepChain {
 public:
  StepChain(std::span<const std::unique_ptr<const TextStep>> steps, TextSink& last);

  void run(std::string_view text, TextStart start) const {
    if (!text.empty()) first_->take(text, start);
  }

 private:
  std::vector<std::unique_ptr<TextSink>> links_;
  TextSink* first_;
};

// Whether all the steps allow it. The seam becomes the one that the model would see.
bool steps_allow_cut(const TextSteps& steps, Seam& seam);

}  // namespace kerf

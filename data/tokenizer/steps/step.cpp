#include "data/tokenizer/steps/step.h"

#include <algorithm>

namespace kerf {
namespace {

class StepLink final : public TextSink {
 public:
  StepLink(const TextStep& step, TextSink* next) : step_(step) { state_.next = next; }

  void take(std::string_view text, TextStart start) override { step_.apply(text, start, state_); }
  void take_id(int32_t id) override { state_.next->take_id(id); }

 private:
  const TextStep& step_;
  StepState state_;
};

}  // namespace

StepChain::StepChain(std::span<const std::unique_ptr<const TextStep>> steps, TextSink& last) : first_(&last) {
  for (size_t i = steps.size(); i-- > 0;) {
    first_ = links_.emplace_back(std::make_unique<StepLink>(*steps[i], first_)).get();
  }
}

bool steps_allow_cut(const TextSteps& steps, Seam& seam) {
  return std::ranges::all_of(steps, [&](const std::unique_ptr<const TextStep>& step) {
    return (seam.lies == Seam::Lies::between_words && !step->adds_prefix()) || step->allows_cut(seam);
  });
}

}  // namespace kerf

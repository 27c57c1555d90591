#pragma once

#include "model/huggingface/families.h"

namespace kerf::huggingface {

// RoPE, in rope.cpp.
extern const Translation kWholeRope;
extern const Translation kPartialRope;
extern const Translation kPhi3Rope;
extern const Translation kNeoxRope;
extern const Translation kGptjRope;
extern const Translation kDeepseekRope;
extern const Translation kGptOssRope;
extern const Translation kInterleavedPairs;
extern const Translation kGemma3Rope;  // after the windows
extern const Translation kOlmo3Rope;   // likewise
extern const Translation kCohereRope;  // likewise

// Which layers have a window, in windows.cpp. Each leaves a pattern whose full layers say `window: 0`.
extern const Translation kOneWindow;
extern const Translation kMistralWindow;
extern const Translation kMinistralWindows;
extern const Translation kQwenWindows;
extern const Translation kQwen2MoeWindows;
extern const Translation kSwitchedWindow;
extern const Translation kAlternateWindows;
extern const Translation kPeriodicWindows;
extern const Translation kOlmoWindows;
extern const Translation kSmolLayers;  // after the RoPE, which some layers lack

// Experts, in experts.cpp. They come after the windows.
extern const Translation kMixtralExperts;
extern const Translation kQwenExperts;
extern const Translation kGatedSharedExpert;
extern const Translation kOlmoeExperts;
extern const Translation kDeepseek2Experts;
extern const Translation kDeepseek3Experts;
extern const Translation kGptOssExperts;

// The rest of a family, in translations.cpp.
extern const Translation kGemmaScores;
extern const Translation kGemmaGelu;
extern const Translation kGraniteLogits;
extern const Translation kGpt2Scores;
extern const Translation kMultiQuery;
extern const Translation kParallelResidual;
extern const Translation kNeoxDropout;
extern const Translation kPhiQkNorm;
extern const Translation kStableQkNorm;
extern const Translation kCohereQkNorm;
extern const Translation kOptNorms;
extern const Translation kBloomProducts;
extern const Translation kFalconBlock;

}  // namespace kerf::huggingface

#pragma once

#include <memory>

#include "data/tokenizer/steps/step.h"

namespace kerf {

// NFC, NFD, NFKC or NFKD, by Unicode 9 as in the `tokenizers` library.
std::unique_ptr<TextStep> normal_form_step(bool composes, bool is_compatible);

}  // namespace kerf

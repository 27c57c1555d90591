#pragma once

#include <map>

#include "checkpoint/safetensors.h"
#include "model/huggingface/peft.h"

namespace kerf {

inline constexpr std::string_view kPeftConfigName = "adapter_config.json";
inline constexpr std::string_view kPeftWeightsName = "adapter_model.safetensors";

// A LoRA adapter as PEFT saves it. Every tensor's name and shape is checked against the base on opening.
class PeftFolder {
 public:
  PeftFolder(const fs::path& folder, const ModelSpec& base);
  PeftFolder(const PeftFolder&) = delete;
  PeftFolder& operator=(const PeftFolder&) = delete;

  // With every key set, but `from`.
  const proto::LoraConfig& settings() const { return config_.lora; }
  const std::string& base_name() const { return config_.base_name; }
  void read(const Piece& piece, std::span<float> out) const;

 private:
  huggingface::PeftConfig config_;
  SafetensorsReader file_;
  std::vector<huggingface::FileTensor> tensors_;
  std::map<std::string, std::pair<const huggingface::FileTensor*, size_t>>
      place_of_;  // of each A and B, as a part
};

}  // namespace kerf

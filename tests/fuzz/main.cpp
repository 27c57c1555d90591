#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "core/error.h"
#include "tests/fuzz/targets.h"

// Usage: kerf_fuzz --target=NAME --folder=SCRATCH [libFuzzer's options]. It ignores those with two dashes.
namespace {

struct Choice {
  const kerf::fuzz::Target* target = nullptr;
  kerf::fs::path folder;
};

// libFuzzer passes nothing from one of its calls to the next.
Choice& choice() {
  static Choice chosen;
  return chosen;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  for (const std::string_view argument : std::span(*arguments, *count)) {
    if (argument.starts_with("--folder=")) choice().folder = argument.substr(argument.find('=') + 1);
    for (const kerf::fuzz::Target& target : kerf::fuzz::kTargets) {
      if (argument == fmt::format("--target={}", target.name)) choice().target = &target;
    }
  }
  if (choice().target == nullptr || choice().folder.empty()) {
    fmt::print(stderr, "give --target=NAME, as in tests/fuzz/corpus, and --folder=SCRATCH\n");
    std::exit(2);
  }
  kerf::make_folder(choice().folder);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  choice().target->refusal({reinterpret_cast<const char*>(bytes), size}, choice().folder);
  return 0;
}
// NOLINTEND(readability-identifier-naming)

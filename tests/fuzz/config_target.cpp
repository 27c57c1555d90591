#include <string>
#include <vector>

#include "coordinator/config/reader.h"
#include "coordinator/config/writer.h"
#include "core/error.h"
#include "proto/fields.h"
#include "tests/fuzz/targets.h"

namespace kerf::fuzz {

void try_config(std::string_view input, const fs::path& folder) {
  constexpr std::string_view kOverride = "\n#set ";
  std::vector<std::string> overrides;
  for (size_t at = 0; (at = input.rfind(kOverride)) != std::string_view::npos; input = input.substr(0, at))
    overrides.emplace(overrides.begin(), input.substr(at + kOverride.size()));
  const proto::Config config = read_config(put(folder / "run.yaml", input), overrides);

  const std::string yaml = to_yaml(config);
  try {
    const proto::Config again = read_config(put(folder / "run.yaml", yaml), {});
    ensure(proto::one_line(again) == proto::one_line(config), "{}\nreads back as\n{}", yaml, to_yaml(again));
  } catch (const InputError& fault) {
    throw Error("{}\ndoes not read back: {}", yaml, fault.what());
  }
}

}  // namespace kerf::fuzz

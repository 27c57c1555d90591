#include "cli/version.h"

#include <embedded/commit.h>

#include "core/error.h"
#include "parallel/mpi/launcher.h"
#include "worker/backend/gpu_plugin.h"

namespace kerf {
namespace {

std::string describe_back_ends() {
  try {
    const std::string plugin = find_gpu_plugin();
    load_gpu_plugin(plugin);
    return "cpu, cuda\ncuda: " + plugin;
  } catch (const Error& failure) {
    return fmt::format("cpu\ncuda: {}", failure.what());
  }
}

}  // namespace

std::string describe_version() {
  return fmt::format("kerf {}\ncommit: {}\nback ends: {}\nmpi: {}", KERF_VERSION, embedded::commit(),
                     describe_back_ends(), mpi_library());
}

}  // namespace kerf

#include "worker/backend/gpu_plugin.h"

#include <dlfcn.h>

#include <cstdlib>

#include "core/error.h"
#include "core/file_names.h"
#include "core/plugin.h"

namespace kerf {
namespace {

constexpr const char* kPluginVariable = "KERF_CUDA_PLUGIN";

// Null if the variable is unset or empty.
const char* named_plugin() {
  const char* path = std::getenv(kPluginVariable);
  return path != nullptr && *path != '\0' ? path : nullptr;
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code absent;
  return {fs::directory_iterator(folder, absent), {}};
}

// As one with no driver shows.
bool is_nvidia_card(const fs::path& pci_device) try {
  return read_file(pci_device / "vendor").starts_with("0x10de") &&
         read_file(pci_device / "class").starts_with("0x03");
} catch (const InputError&) {
  return false;
}

}  // namespace

std::optional<std::string> sign_of_gpu(const fs::path& root) {
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
      visible != nullptr && is_among(visible, {"", "-1", "NoDevFiles"})) {  // the last is Slurm's
    return std::nullopt;
  }
  if (named_plugin() != nullptr) return fmt::format("{} is set", kPluginVariable);
  for (const fs::path& device : entries_of(root / "dev")) {
    const std::string name = device.filename();
    if (name.starts_with("nvidia") && name.size() > 6 &&
        name.find_first_not_of("0123456789", 6) == std::string::npos)
      return "the host has " + device.string();
  }
  for (const fs::path& device : entries_of(root / "sys/bus/pci/devices")) {
    if (is_nvidia_card(device)) return "the host has an NVIDIA card at " + device.filename().string();
  }
  return std::nullopt;
}

std::string find_gpu_plugin() {
  if (const char* named = named_plugin()) return named;
  return find_plugin("libkerf_cuda.so",
                     "the CUDA plug-in, which deploy/build.sh adds where it finds a toolkit and NCCL");
}

const GpuPlugin& load_gpu_plugin(const std::string& path) {
  return *reinterpret_cast<decltype(&kerf_gpu_plugin)>(load_plugin(path, "kerf_gpu_plugin", "CUDA"))();
}

const GpuPlugin& load_gpu_plugin() {
  // The plug-in's libraries take 200 MB and a tenth of a second to load, so look for a driver first.
  if (named_plugin() == nullptr && ::dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL) == nullptr)
    throw Error("no NVIDIA driver was found");
  return load_gpu_plugin(find_gpu_plugin());
}

}  // namespace kerf

#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/disk_cache.h"
#include "parallel/nccl_terms.h"
#include "worker/backend/device.h"

namespace kerf {

struct GpuInfo {
  std::string name;
  std::string id;  // the same in every process that sees this card
  int64_t memory_bytes = 0;
  int64_t free_bytes = 0;
  int sm_count = 0;
  std::optional<std::string> why_no_nccl;
};

struct GpuOptions {
  int rank_on_host = 0;
  bool library_attention = true;  // where the library supports the case
  bool repeats_bits = false;      // then no matmul's algorithm depends on a timing, or on what runs beside it
  fs::path cache;                 // for timings and passed checks; empty: none
};

class GpuDevice : public Device {
 public:
  // Its entries hold for this very card, with this build and these libraries.
  virtual const DiskCache& passed_checks() const = 0;
  // A transport between the ranks' GPUs, which must all differ. It must go before this device and `host` do.
  virtual std::unique_ptr<Transport> make_transport(Transport& host, const RankPlace& place) = 0;
};

// What libkerf_cuda.so gives the binary. They are built together, and share these C++ types.
class GpuPlugin {
 public:
  virtual ~GpuPlugin() = default;

  // Both throw an Error with the reason if the rank has no GPU that kerf can use.
  virtual GpuInfo find(int rank_on_host) const = 0;
  virtual std::unique_ptr<GpuDevice> open(const GpuOptions& options) const = 0;
};

// KERF_CUDA_PLUGIN names the plug-in, or it lies beside the executable, or in ../lib/kerf once that is
// installed. Each of these throws an Error with the reason.
std::string find_gpu_plugin();
// For the life of the process.
const GpuPlugin& load_gpu_plugin(const std::string& path);
// The one that is found, if there is an NVIDIA driver.
const GpuPlugin& load_gpu_plugin();

// Why this process is meant to use a GPU, if it is: a plug-in is named, or the host has an NVIDIA card that
// is not hidden from it. `root` stands for /.
std::optional<std::string> sign_of_gpu(const fs::path& root = "/");

}  // namespace kerf

extern "C" const kerf::GpuPlugin* kerf_gpu_plugin();

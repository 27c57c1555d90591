#include "worker/kernels/cpu/processor.h"

#include <hwy/targets.h>
#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "core/error.h"
#include "proto/config.pb.h"
#include "worker/kernels/cpu/cpu_device.h"

namespace kerf {
namespace cpu {
namespace {

#if defined(__x86_64__)
constexpr uint64_t kFlushBits = 0x8040;  // of MXCSR: for results, and for operands
uint64_t float_control() {
  return __builtin_ia32_stmxcsr();
}
void set_float_control(uint64_t bits) {
  __builtin_ia32_ldmxcsr(static_cast<unsigned>(bits));
}
#elif defined(__aarch64__)
constexpr uint64_t kFlushBits = 1 << 24;  // of FPCR
uint64_t float_control() {
  uint64_t bits = 0;
  asm volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
void set_float_control(uint64_t bits) {
  asm volatile("msr fpcr, %0" : : "r"(bits));
}
#else
constexpr uint64_t kFlushBits = 0;
uint64_t float_control() {
  return 0;
}
void set_float_control(uint64_t /*bits*/) {}
#endif

void set_flush_bits_of_team(uint64_t bits) {
#pragma omp parallel
  set_float_control((float_control() & ~kFlushBits) | (bits & kFlushBits));
}

// Better targets have lower bits.
constexpr std::array kTargets{std::pair{proto::INSTRUCTION_SET_AVX512, int64_t{HWY_AVX3}},
                              std::pair{proto::INSTRUCTION_SET_AVX2, int64_t{HWY_AVX2}},
                              std::pair{proto::INSTRUCTION_SET_SSE4, int64_t{HWY_SSE4}}};

// It comes after any hwy::SupportedTargets, which makes the dispatch forget what was disabled.
void disable_above(proto::InstructionSet best) {
  int64_t disabled = 0;
  for (const auto& [set, target] : kTargets) {
    if (set > best) disabled = 2 * target - 1;
  }
  hwy::DisableTargets(disabled);
}

proto::InstructionSet best_of_cpu() {
  for (const auto& [set, target] : kTargets) {
    if ((hwy::SupportedTargets() & target) != 0) return set;
  }
  return proto::INSTRUCTION_SET_BASELINE;
}

// Returns the best set that is left.
proto::InstructionSet apply_max_isa() {
  const proto::InstructionSet found = best_of_cpu();
  const char* text = std::getenv("KERF_MAX_ISA");
  const std::string_view name = text == nullptr ? "" : text;
  if (name.empty() || name == "avx512") return found;
  if (name != "avx2" && name != "sse4")
    throw InputError("KERF_MAX_ISA={} must be avx512, avx2 or sse4", name);
  const auto allowed = name == "avx2" ? proto::INSTRUCTION_SET_AVX2 : proto::INSTRUCTION_SET_SSE4;
  disable_above(allowed);
  dnnl_set_max_cpu_isa(name == "avx2" ? dnnl_cpu_isa_avx2 : dnnl_cpu_isa_sse41);
  return std::min(found, allowed);
}

}  // namespace

proto::InstructionSet best_instruction_set() {
  static const proto::InstructionSet best = apply_max_isa();
  return best;
}

void limit_instruction_set() {
  best_instruction_set();
}

void limit_instruction_set(proto::InstructionSet best) {
  disable_above(std::min(best, best_instruction_set()));
}

// AMD's cores issue the two at one rate. Intel's spend their speed in bf16 on AMX.
bool multiplies_pairs_faster() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
}

NoDenormals::NoDenormals() : earlier_(float_control()) {
  set_flush_bits_of_team(kFlushBits);
}

NoDenormals::~NoDenormals() {
  set_flush_bits_of_team(earlier_);
}

}  // namespace cpu

bool cpu_has_bfloat16() {
  cpu::limit_instruction_set();
  const dnnl_cpu_isa_t best = dnnl_get_effective_cpu_isa();
  return (best & dnnl_cpu_isa_avx512_core_bf16) == dnnl_cpu_isa_avx512_core_bf16;  // AMX has its bits too
}

}  // namespace kerf

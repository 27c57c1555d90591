#pragma once

#include <cstdint>

namespace kerf::proto {
enum InstructionSet : int;
}  // namespace kerf::proto

// Settings of the CPU itself.
namespace kerf::cpu {

// Applies KERF_MAX_ISA to our kernels and to oneDNN's. It comes before any of them runs.
void limit_instruction_set();

// The best that our kernels may use.
proto::InstructionSet best_instruction_set();
// From here on they use none that is better.
void limit_instruction_set(proto::InstructionSet best);

// Whether AVX-512's dot product of bf16 pairs beats two multiply-adds. It changes the bits, so it is not
// timed.
bool multiplies_pairs_faster();

// While it lasts, the calling thread and its OpenMP team take denormal numbers for zero. The moments of a
// rare token's row decay into them, and some CPUs then need a hundred cycles for each operation.
class NoDenormals {
 public:
  NoDenormals();
  NoDenormals(const NoDenormals&) = delete;
  NoDenormals& operator=(const NoDenormals&) = delete;
  ~NoDenormals();

 private:
  uint64_t earlier_;
};

}  // namespace kerf::cpu

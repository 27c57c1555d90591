#pragma once

#include <array>
#include <span>

#include "core/dtype.h"
#include "model/parameter.h"

// What is kept for each element of a tensor. The store, optimizer, planner, saver and manifest all ask here.
namespace kerf {

// Float32 values that last from step to step, and so are in a checkpoint.
enum class State : uint8_t { weight, first_moment, second_moment };
inline constexpr std::array kAllStates{State::weight, State::first_moment, State::second_moment};

// Always the first few of them, as a checkpoint lists a shard's checksums by state.
constexpr std::span<const State> states_of(UpdateRule rule) {
  switch (rule) {
    case UpdateRule::adamw: return kAllStates;
    case UpdateRule::muon: return std::span(kAllStates).first(2);
    case UpdateRule::balance:
    case UpdateRule::frozen: break;
  }
  return std::span(kAllStates).first(1);
}

constexpr bool has_state(UpdateRule rule, State state) {
  return static_cast<size_t>(state) < states_of(rule).size();
}

// What is frozen is stored once for a run, and by no save.
constexpr int64_t checkpoint_bytes(UpdateRule rule, int64_t elements) {
  return rule == UpdateRule::frozen ? 0 : elements * std::ssize(states_of(rule)) * int64_t{sizeof(float)};
}

struct StateBytes {
  int64_t weights = 0;  // as kernels read them
  int64_t gradients = 0;
  int64_t optimizer = 0;  // the moments, and under bf16 the float32 master weights
  int64_t update = 0;     // not held, but read and written by the gradient's norm and the update

  // For the elements that a rank holds, and those of them that it updates.
  static StateBytes of(UpdateRule rule, DType compute, int64_t held, int64_t updated, bool is_exact = false) {
    constexpr int64_t kFloat = sizeof(float);
    const int64_t states = std::ssize(states_of(rule));
    const bool has_copy = compute != DType::float32;
    StateBytes bytes{.weights = held * size_of(compute)};
    if (rule == UpdateRule::frozen) return bytes;
    bytes.optimizer = updated * kFloat * (has_copy ? states : states - 1);
    bytes.gradients = held * kFloat;
    // The norm reads the gradient. The update reads and writes it and each state, and writes any copy.
    // Muon sweeps the gradient twice.
    const int64_t sweeps = rule == UpdateRule::muon ? 2 : 1;
    bytes.update = updated * ((1 + 2 * sweeps + 2 * states) * kFloat + (has_copy ? size_of(compute) : 0));
    if (updated < held) bytes.update += bytes.gradients;  // which are then cleared apart
    if (is_exact) {  // the wide sums, which are read, rounded into the gradients, and cleared
      bytes.gradients += held * size_of(DType::float64);
      bytes.update += held * (2 * size_of(DType::float64) + kFloat);
    }
    return bytes;
  }

  int64_t total() const { return weights + gradients + optimizer; }
  StateBytes& operator+=(const StateBytes& more) {
    weights += more.weights;
    gradients += more.gradients;
    optimizer += more.optimizer;
    update += more.update;
    return *this;
  }
};

}  // namespace kerf

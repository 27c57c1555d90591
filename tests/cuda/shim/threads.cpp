#include "tests/cuda/shim/threads.h"

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <string_view>
#include <vector>

namespace kerf::cuda::shim {
namespace {

namespace context = boost::context;

constexpr unsigned kWarp = 32;

enum class Stop : uint8_t { at_warp_meeting, at_barrier, at_end };

struct Thread {
  context::fiber fiber;
  context::fiber scheduler;
  Stop stop = Stop::at_end;
  unsigned exchanges = 0;
  std::vector<std::pair<void*, const void*>> copies;  // under way
};

struct Machine {
  std::deque<Thread> threads;
  Thread* running = nullptr;
  const std::function<void()>* kernel = nullptr;
  void* shared = nullptr;
  // Two sets take turns: a lane may start its next exchange while later lanes still read the last.
  std::array<std::array<LaneSlot, kWarp>, 2> slots{};
};

// Never destroyed, since its fibers never end.
Machine& machine() {
  static auto* const kMachine = new Machine;
  return *kMachine;
}

void pause(Stop stop) {
  Thread& thread = *machine().running;
  thread.stop = stop;
  thread.scheduler = std::move(thread.scheduler).resume();
}

void add_thread() {
  constexpr size_t kStackBytes = 256 << 10;
  machine().threads.emplace_back().fiber =
      context::fiber(std::allocator_arg, context::protected_fixedsize_stack(kStackBytes),
                     [](context::fiber&& scheduler) -> context::fiber {
                       machine().running->scheduler = std::move(scheduler);
                       while (true) {
                         (*machine().kernel)();
                         require(machine().running->copies.empty(), "a thread ended with copies under way");
                         pause(Stop::at_end);
                       }
                     });
}

// To a barrier or the end.
Stop run_warp(unsigned warp) {
  Machine& state = machine();
  const unsigned first = warp * kWarp;
  do {
    for (unsigned index = first; index < first + kWarp; ++index) {
      Thread& thread = *(state.running = &state.threads[index]);
      threadIdx = {index, 0, 0};
      thread.fiber = std::move(thread.fiber).resume();
      require(thread.stop == state.threads[first].stop, "a warp's lanes stop at different places");
    }
  } while (state.threads[first].stop == Stop::at_warp_meeting);
  return state.threads[first].stop;
}

// Neighbouring blocks take their warps in opposite orders.
void run_block() {
  const unsigned warps = blockDim.x / kWarp;
  for (unsigned waiting = warps; waiting > 0;) {
    waiting = 0;
    for (unsigned turn = 0; turn < warps; ++turn) {
      if (run_warp(blockIdx.x % 2 == 0 ? turn : warps - 1 - turn) == Stop::at_barrier) ++waiting;
    }
    require(waiting == 0 || waiting == warps, "a warp ended while others wait at a barrier");
  }
}

bool is_planted_wrong(std::string_view name) {
  const char* wrong = std::getenv("KERF_DOUBLE_WRONG_KERNEL");
  return wrong != nullptr && name.substr(name.rfind(' ') + 1) == wrong;
}

void run_grid(dim3 blocks, unsigned threads, int64_t shared_bytes, bool skips_a_block,
              const std::function<void()>& kernel) {
  while (machine().threads.size() < threads) add_thread();
  std::vector<std::byte> shared(shared_bytes);
  machine().kernel = &kernel;
  machine().shared = shared.data();
  gridDim = blocks;
  blockDim = dim3(threads);
  // Backwards, since nothing may depend on the order of blocks.
  for (unsigned y = blocks.y; y-- > 0;) {
    for (unsigned x = blocks.x; x-- > 0;) {
      if (skips_a_block && x == 0) continue;
      blockIdx = {x, y, 0};
      std::ranges::fill(shared, std::byte{0xff});
      run_block();
    }
  }
}

}  // namespace

void launch(const char* name, dim3 blocks, int threads, int64_t shared_bytes, cudaStream_t stream,
            std::function<void()> kernel) {
  require(blocks.x >= 1 && blocks.y >= 1 && blocks.y <= 65535 && blocks.z == 1 && threads >= 1 &&
              threads <= 1024 && threads % kWarp == 0 && shared_bytes <= doubles::kSharedBytes,
          name);
  doubles::enqueue(stream, [=, kernel = std::move(kernel)] {
    run_grid(blocks, threads, shared_bytes, is_planted_wrong(name), kernel);
    return true;
  });
}

void* shared_memory() {
  return machine().shared;
}
void meet_block() {
  pause(Stop::at_barrier);
}
void start_copy(void* shared, const void* global) {
  require((reinterpret_cast<uintptr_t>(shared) | reinterpret_cast<uintptr_t>(global)) % 16 == 0,
          "cp.async was given an unaligned address");
  std::memset(shared, 0xff, 16);
  machine().running->copies.emplace_back(shared, global);
}
void wait_for_copies() {
  for (const auto& [shared, global] : machine().running->copies) std::memcpy(shared, global, 16);
  machine().running->copies.clear();
}
LaneSlot* next_warp_slots() {
  return machine().slots.at(machine().running->exchanges++ % 2).data();
}
void meet_warp() {
  pause(Stop::at_warp_meeting);
}

}  // namespace kerf::cuda::shim

#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <ctime>
#include <mutex>
#include <thread>
#include <vector>

namespace kerf {

enum class Waits : uint8_t { no, for_ranks, for_gpu };

// What a rank tells the watchdogs of other ranks, as bytes.
struct Heartbeat {
  double idle_seconds = 0;  // since it last made progress
  int step = 0;             // 0 before the first
  Waits waits = Waits::no;
  std::array<char, 48> task{};
  std::array<char, 48> exchange{};  // the one that it waits in, or else its latest
};

// What a rank is doing, and whether it gets anywhere. The thread that makes this does the rank's work, and
// the watchdog looks on.
//
// Progress is a wait that begins or ends, a beat, or CPU time used outside any wait. The last covers kernels
// and every byte read or written, and stands still in a blocked system call. So whatever spins or
// polls must do so inside a Wait or an Overseeing. All names are string literals.
class Pulse {
 public:
  // Names the work while it lasts, as in "saving".
  class Task {
   public:
    Task(Pulse& pulse, const char* name) : pulse_(pulse), outer_(pulse.task_.exchange(name)) {}
    Task(const Task&) = delete;
    Task& operator=(const Task&) = delete;
    ~Task() { pulse_.task_ = outer_; }

   private:
    Pulse& pulse_;
    const char* outer_;
  };

  // Waits may nest, and the inner one counts. Those of other threads are ignored.
  class Wait {
   public:
    // For other ranks, as in "an all-reduce".
    Wait(Pulse& pulse, const char* exchange);
    Wait(Pulse& pulse, Waits kind);
    Wait(const Wait&) = delete;
    Wait& operator=(const Wait&) = delete;
    ~Wait();

   private:
    Pulse* pulse_;
    Waits outer_ = Waits::no;
  };

  // While it lasts, the rank's own thread only looks on at others of its process, and beats for them.
  class Overseeing {
   public:
    explicit Overseeing(Pulse& pulse) : pulse_(pulse) { pulse_.oversees_ = true; }
    Overseeing(const Overseeing&) = delete;
    Overseeing& operator=(const Overseeing&) = delete;
    ~Overseeing() { pulse_.oversees_ = false; }

   private:
    Pulse& pulse_;
  };

  // While it lasts, the CPU time of the thread that made it is progress too. That thread must never spin.
  class Helper {
   public:
    explicit Helper(Pulse& pulse);
    Helper(const Helper&) = delete;
    Helper& operator=(const Helper&) = delete;
    ~Helper();

   private:
    Pulse& pulse_;
    clockid_t clock_;
  };

  Pulse();

  void begin_step(int step) { step_ = step; }
  // From any thread: a piece of an exchange has arrived.
  void beat() { beats_.fetch_add(1, std::memory_order_relaxed); }

  // For the watchdog: a number that changes with any progress, and only then.
  uint64_t progress() const;
  Heartbeat heartbeat(double idle_seconds) const;

 private:
  std::thread::id worker_ = std::this_thread::get_id();
  clockid_t worker_clock_;
  std::atomic<uint64_t> beats_ = 0;
  std::atomic<int> step_ = 0;
  std::atomic<Waits> waits_ = Waits::no;
  std::atomic<bool> oversees_ = false;
  std::atomic<const char*> task_ = "starting up";
  std::atomic<const char*> exchange_ = "";
  mutable std::mutex mutex_;  // guards the list that follows
  std::vector<clockid_t> helper_clocks_;
};

}  // namespace kerf

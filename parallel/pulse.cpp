#include "parallel/pulse.h"

#include <pthread.h>

#include <string_view>

#include "core/error.h"

namespace kerf {
namespace {

clockid_t own_cpu_clock() {
  clockid_t clock = 0;
  ensure(::pthread_getcpuclockid(::pthread_self(), &clock) == 0, "a thread has no CPU clock");
  return clock;
}

uint64_t nanoseconds_on(clockid_t clock) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return time.tv_sec * uint64_t{1'000'000'000} + time.tv_nsec;
}

}  // namespace

Pulse::Wait::Wait(Pulse& pulse, const char* exchange) : Wait(pulse, Waits::for_ranks) {
  if (pulse_ != nullptr) pulse_->exchange_.store(exchange, std::memory_order_relaxed);
}

Pulse::Wait::Wait(Pulse& pulse, Waits kind)
    : pulse_(std::this_thread::get_id() == pulse.worker_ ? &pulse : nullptr) {
  if (pulse_ == nullptr) return;
  outer_ = pulse_->waits_.exchange(kind, std::memory_order_relaxed);
  pulse_->beat();
}

Pulse::Wait::~Wait() {
  if (pulse_ == nullptr) return;
  pulse_->waits_.store(outer_, std::memory_order_relaxed);
  pulse_->beat();
}

Pulse::Helper::Helper(Pulse& pulse) : pulse_(pulse), clock_(own_cpu_clock()) {
  const std::lock_guard lock(pulse_.mutex_);
  pulse_.helper_clocks_.push_back(clock_);
}

Pulse::Helper::~Helper() {
  const std::lock_guard lock(pulse_.mutex_);
  std::erase(pulse_.helper_clocks_, clock_);
}

Pulse::Pulse() : worker_clock_(own_cpu_clock()) {}

uint64_t Pulse::progress() const {
  uint64_t total = beats_;
  if (waits_ == Waits::no && !oversees_) total += nanoseconds_on(worker_clock_);
  const std::lock_guard lock(mutex_);
  for (const clockid_t clock : helper_clocks_) total += nanoseconds_on(clock);
  return total;
}

Heartbeat Pulse::heartbeat(double idle_seconds) const {
  Heartbeat state{.idle_seconds = idle_seconds, .step = step_, .waits = waits_};
  std::string_view(task_).copy(state.task.data(), state.task.size() - 1);
  std::string_view(exchange_).copy(state.exchange.data(), state.exchange.size() - 1);
  return state;
}

}  // namespace kerf

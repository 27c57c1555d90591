#include "coordinator/watch/backlog.h"

#include <future>
#include <memory>
#include <utility>

namespace kerf {

Backlog::Backlog() : thread_(&Backlog::work, this) {}

Backlog::~Backlog() {
  add({});
  thread_.join();
}

void Backlog::add(std::function<void()> write) {
  const std::lock_guard lock(mutex_);
  writes_.push_back(std::move(write));
  added_.notify_one();
}

void Backlog::finish() {
  const auto reached = std::make_shared<std::promise<void>>();
  const std::future<void> done = reached->get_future();
  add([reached] { reached->set_value(); });
  done.wait();
}

void Backlog::work() {
  while (true) {
    std::unique_lock lock(mutex_);
    added_.wait(lock, [&] { return !writes_.empty(); });
    const std::function<void()> write = std::move(writes_.front());
    writes_.pop_front();
    lock.unlock();
    if (!write) return;
    try {
      write();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): as `add` says
    }
  }
}

}  // namespace kerf

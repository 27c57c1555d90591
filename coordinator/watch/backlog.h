#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace kerf {

// Does writes in order on a thread of its own, so that a slow disk or reader holds up nothing else. Any
// thread may use it, and it ends only once they are all done.
class Backlog {
 public:
  Backlog();
  Backlog(const Backlog&) = delete;
  Backlog& operator=(const Backlog&) = delete;
  ~Backlog();

  // A write that throws is dropped: a full disk is the saves' to report.
  void add(std::function<void()> write);
  // Waits for those that were added before.
  void finish();

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable added_;
  std::deque<std::function<void()>> writes_;  // an empty one ends the thread
  std::thread thread_;
};

}  // namespace kerf

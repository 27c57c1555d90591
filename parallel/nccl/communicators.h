#pragma once

#include <nccl.h>

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace kerf {

// A rank's NCCL communicators. A rank that waits for a dead peer is stuck inside the CUDA driver, so only
// another thread can free it: that aborts every communicator on a network error, and the next call here
// throws. An abort may itself wait for a peer, so if that call does not come soon, the thread reports and
// ends the process. Silence without an error is left to the job's Watchdog, which sees all ranks.
//
// The communicators are non-blocking, since NCCL can be aborted safely only while no thread is inside it.
class Communicators {
 public:
  Communicators();
  Communicators(const Communicators&) = delete;
  Communicators& operator=(const Communicators&) = delete;
  // All ranks must come here together. After a failure it aborts the communicators, and otherwise closes
  // them.
  ~Communicators();

  // If the library that was loaded is too old.
  static std::optional<std::string> why_unusable();
  static ncclUniqueId new_id();
  // Returns once all `size` ranks have come. Its kernels take at most `sms` SMs.
  ncclComm_t open(const ncclUniqueId& id, int size, int rank, int sms);
  // Makes an NCCL call, and returns once its work is on its stream.
  void enqueue(ncclComm_t communicator, const char* what, const std::function<ncclResult_t()>& call);
  // The same for several calls, which then run as one.
  void enqueue_together(ncclComm_t communicator, const char* what, int count,
                        const std::function<ncclResult_t(int)>& call);

  // Throws if there has been a network error.
  void check();

 private:
  void finish(std::unique_lock<std::mutex>& lock, ncclComm_t communicator, const char* what,
              ncclResult_t status);
  void throw_if_failed();
  std::string find_failure() const;

  void watch();
  void close();

  std::mutex mutex_;  // guards all that follows, and every call into NCCL
  std::condition_variable wake_;
  std::vector<ncclComm_t> open_;
  std::string failure_;
  bool reported_ = false;
  bool closing_ = false;
  std::thread watcher_;
};

}  // namespace kerf

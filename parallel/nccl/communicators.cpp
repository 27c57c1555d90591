#include "parallel/nccl/communicators.h"

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "core/cuda/runtime.h"
#include "core/error.h"

namespace kerf {
namespace {

bool is_failure(ncclResult_t status) {
  return status != ncclSuccess && status != ncclInProgress;
}

ncclResult_t status_of(ncclComm_t communicator) {
  ncclResult_t status = ncclSuccess;
  const ncclResult_t asked = ncclCommGetAsyncError(communicator, &status);
  return asked == ncclSuccess ? status : asked;
}

std::string describe(ncclResult_t status, const char* what) {
  return fmt::format("NCCL failed in {}: {}. {} (NCCL_DEBUG=WARN tells more)", what,
                     ncclGetErrorString(status), ncclGetLastError(nullptr));
}

// As a group: one abort may wait for another communicator's stuck kernel.
void abort_all(const std::vector<ncclComm_t>& communicators) {
  const bool as_group = !communicators.empty() && ncclGroupStart() == ncclSuccess;
  for (ncclComm_t communicator : communicators)
    cuda::check_release(!is_failure(ncclCommAbort(communicator)), "a communicator");
  if (as_group) cuda::check_release(!is_failure(ncclGroupEnd()), "its communicators");
}

}  // namespace

Communicators::Communicators() : watcher_([this] { watch(); }) {}

Communicators::~Communicators() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  wake_.notify_one();
  watcher_.join();
  try {
    if (std::uncaught_exceptions() == 0 && failure_.empty()) close();
  } catch (const Error& failure) {
    std::fprintf(stderr, "kerf: %s\n", failure.what());  // the job's work is done, so it is no error
  }
  abort_all(open_);
}

// All are finalized before any is destroyed, in the order of their opening, which ranks share.
void Communicators::close() {
  for (ncclComm_t communicator : open_)
    enqueue(communicator, "its closing", [&] { return ncclCommFinalize(communicator); });
  for (ncclComm_t communicator : std::exchange(open_, {}))
    cuda::check_release(!is_failure(ncclCommDestroy(communicator)), "a communicator");
}

std::optional<std::string> Communicators::why_unusable() {
  int version = 0;
  if (ncclGetVersion(&version) == ncclSuccess && version >= NCCL_VERSION(2, 26, 0)) return std::nullopt;
  const int major = version < 10000 ? 1000 : 10000;  // the code grew a digit at 2.9
  return fmt::format(
      "its NCCL is {}.{}, and only from 2.26 on can a rank safely use several communicators at once",
      version / major, version % major / 100);
}

ncclUniqueId Communicators::new_id() {
  ncclUniqueId id{};
  if (const ncclResult_t status = ncclGetUniqueId(&id); status != ncclSuccess)
    throw Error("{}", describe(status, "its set-up"));
  return id;
}

ncclComm_t Communicators::open(const ncclUniqueId& id, int size, int rank, int sms) {
  std::unique_lock lock(mutex_);
  throw_if_failed();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  config.maxCTAs = sms;
  ncclComm_t communicator = nullptr;
  const ncclResult_t status = ncclCommInitRankConfig(&communicator, size, id, rank, &config);
  if (communicator != nullptr) open_.push_back(communicator);
  finish(lock, communicator, "its set-up", status);
  return communicator;
}

void Communicators::enqueue(ncclComm_t communicator, const char* what,
                            const std::function<ncclResult_t()>& call) {
  std::unique_lock lock(mutex_);
  throw_if_failed();
  finish(lock, communicator, what, call());
}

void Communicators::enqueue_together(ncclComm_t communicator, const char* what, int count,
                                     const std::function<ncclResult_t(int)>& call) {
  enqueue(communicator, what, [&] {
    ncclResult_t status = ncclGroupStart();
    if (is_failure(status)) return status;
    for (int index = 0; index < count && !is_failure(status); ++index) status = call(index);
    const ncclResult_t ended = ncclGroupEnd();
    return is_failure(status) ? status : ended;
  });
}

void Communicators::finish(std::unique_lock<std::mutex>& lock, ncclComm_t communicator, const char* what,
                           ncclResult_t status) {
  while (status == ncclInProgress) {
    lock.unlock();
    std::this_thread::yield();
    lock.lock();
    throw_if_failed();
    status = status_of(communicator);
  }
  if (is_failure(status)) throw Error("{}", describe(status, what));
}

void Communicators::check() {
  const std::lock_guard lock(mutex_);
  throw_if_failed();
}

void Communicators::throw_if_failed() {
  if (failure_.empty()) return;
  reported_ = true;
  throw Error("{}", failure_);
}

std::string Communicators::find_failure() const {
  for (ncclComm_t communicator : open_) {
    if (const ncclResult_t status = status_of(communicator); is_failure(status))
      return describe(status, "an exchange");
  }
  return {};
}

void Communicators::watch() {
  std::unique_lock lock(mutex_);
  while (failure_.empty()) {
    if (wake_.wait_for(lock, std::chrono::milliseconds(100), [&] { return closing_; })) return;
    failure_ = find_failure();
  }
  std::thread(abort_all, std::exchange(open_, {})).detach();
  if (wake_.wait_for(lock, std::chrono::seconds(5), [&] { return reported_ || closing_; })) return;
  std::fprintf(stderr, "kerf: error: %s\n", failure_.c_str());
  std::_Exit(1);  // the launcher ends the other ranks
}

}  // namespace kerf

#include <mpi.h>
#include <nccl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <list>
#include <memory>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "core/dtype.h"
#include "tests/cuda/doubles/streams.h"

// NCCL over MPI. Every send is unbuffered and blocks its stream, and a communicator's messages have no tags.

using namespace kerf::cuda::doubles;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct ncclComm {
  struct Member {
    int world_rank;
    int card;  // and its host
  };
  std::vector<Member> members;
  int rank = 0;
  int tag = 0;
  int calls = 0;
  std::set<int> connected;  // the peers of its sends and receives
  bool is_finalized = false;
  std::thread::id caller = std::this_thread::get_id();
  // A non-blocking call may return before its work is on the stream: this finishes it.
  std::function<void()> unfinished;
  std::shared_ptr<std::atomic<bool>> aborted = std::make_shared<std::atomic<bool>>(false);
};

namespace {

// Is called until it returns true.
using Work = std::function<bool()>;

// The calls since ncclGroupStart.
struct Grouped {
  bool open = false;
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Work> calls;
};
thread_local Grouped grouped;

struct Id {
  int maker;  // its world rank
  int tag;
};

int world_rank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

int bytes_of(size_t count, ncclDataType_t type) {
  return static_cast<int>(count) * (type == ncclFloat64 ? 8 : (type == ncclBfloat16 ? 2 : 4));
}

using Requests = std::vector<MPI_Request>;

void post(auto start, auto* memory, int bytes, const ncclComm& comm, int peer, Requests& requests) {
  start(memory, bytes, MPI_BYTE, comm.members.at(peer).world_rank, comm.tag, MPI_COMM_WORLD,
        &requests.emplace_back());
}

ncclResult_t now_or_later(ncclComm_t comm, const std::function<void()>& queue) {
  if (comm->calls++ % 2 == 0) {
    comm->unfinished = queue;
    return ncclInProgress;
  }
  queue();
  return ncclSuccess;
}

// Its calls progress together.
void queue_kernel(cudaStream_t stream, std::vector<Work> calls) {
  enqueue(stream, [left = std::list(calls.begin(), calls.end())]() mutable {
    left.remove_if([](const Work& call) { return call(); });
    return left.empty();
  });
  if (setting("KERF_DOUBLE_EAGER_NCCL", 0) == 1) run_ready_work(stream);
  if (setting("KERF_DOUBLE_SERIAL_NCCL", 0) == 1) cudaStreamSynchronize(stream);
}

// `start` posts the messages when the stream gets here, and `finish` runs when they have all arrived.
ncclResult_t exchange(ncclComm_t comm, cudaStream_t stream, const std::function<void(Requests&)>& start,
                      const std::function<void()>& finish = {}) {
  require(!comm->unfinished && comm->caller == std::this_thread::get_id(),
          "a call while the last is in progress, or from a second thread");
  require(!comm->is_finalized, "an exchange after ncclCommFinalize");
  const bool is_warm = comm->calls > 0;  // the planted faults wait for that
  if (is_warm && world_rank() == setting("KERF_DOUBLE_FAILING_RANK", -1)) return ncclInvalidUsage;
  const bool mute = is_warm && world_rank() == setting("KERF_DOUBLE_MUTE_RANK", -1);
  const Work work = [=, aborted = comm->aborted, requests = Requests()]() mutable {
    if (*aborted || mute) return aborted->load();
    if (requests.empty()) start(requests);
    int done = 0;
    MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE);
    if (done != 0 && finish) finish();
    return done != 0;
  };
  if (!grouped.open) return now_or_later(comm, [=] { queue_kernel(stream, {work}); });
  grouped.comm = comm;
  grouped.stream = stream;
  grouped.calls.push_back(work);
  return ncclSuccess;
}

template <class T>
void add_all(const std::vector<std::byte>& terms, size_t count, void* out, auto add) {
  const T* all = reinterpret_cast<const T*>(terms.data());
  std::copy_n(all, count, static_cast<T*>(out));
  for (size_t i = count; i < terms.size() / sizeof(T); ++i)
    static_cast<T*>(out)[i % count] = add(static_cast<T*>(out)[i % count], all[i]);
}

using Terms = std::vector<std::byte>;  // each member's in turn

void add_terms(const Terms& terms, size_t count, ncclDataType_t type, void* to) {
  if (type == ncclFloat32) add_all<float>(terms, count, to, std::plus{});
  if (type == ncclFloat64) add_all<double>(terms, count, to, std::plus{});
  if (type != ncclBfloat16) return;
  add_all<uint16_t>(terms, count, to, [](uint16_t a, uint16_t b) {
    return kerf::to_bfloat16(kerf::from_bfloat16(a) + kerf::from_bfloat16(b));
  });
}

struct Flow {
  static constexpr int kAll = -1;
  int gives = kAll;
  int takes = kAll;
  bool scatters = false;  // each taker gets its own stretch of `from`
};

// Every collective. Each member that gives sends `bytes` to each that takes, which hands them all to `use`.
ncclResult_t collect(ncclComm_t comm, cudaStream_t stream, Flow flow, const void* from, int bytes,
                     const std::function<void(const Terms&)>& use) {
  const auto is = [](int chosen, int member) { return chosen == Flow::kAll || chosen == member; };
  const auto members = static_cast<int>(comm->members.size());
  const int rank = comm->rank;
  if (is(flow.gives, rank)) require_device_memory(from, int64_t{bytes} * (flow.scatters ? members : 1));
  const auto terms = std::make_shared<Terms>(int64_t{bytes} * (flow.gives == Flow::kAll ? members : 1));
  const auto start = [=, copy = *comm](Requests& requests) {
    for (int peer = 0; peer < members; ++peer) {
      if (is(flow.gives, peer) && is(flow.takes, rank))
        post(MPI_Irecv, terms->data() + ptrdiff_t{bytes} * (flow.gives == Flow::kAll ? peer : 0), bytes, copy,
             peer, requests);
      if (is(flow.gives, rank) && is(flow.takes, peer))
        post(MPI_Issend, static_cast<const std::byte*>(from) + ptrdiff_t{bytes} * (flow.scatters ? peer : 0),
             bytes, copy, peer, requests);
    }
  };
  return exchange(comm, stream, start, [=] {
    if (is(flow.takes, rank)) use(*terms);
  });
}

// NCCL's rule: `part` is number `index` of the `parts` in `whole`, or does not overlap it.
void require_in_place_or_apart(const void* part, const void* whole, int64_t bytes, int index, int64_t parts) {
  const int64_t offset = reinterpret_cast<intptr_t>(part) - reinterpret_cast<intptr_t>(whole);
  require(offset == index * bytes || offset <= -bytes || offset >= parts * bytes,
          "buffers overlap, but are not in place");
}

ncclResult_t reduce(ncclComm_t comm, cudaStream_t stream, Flow flow, const void* from, void* to, size_t count,
                    ncclDataType_t type, ncclRedOp_t op) {
  const int bytes = bytes_of(count, type);
  require(op == ncclSum, "the double only sums");
  if (flow.takes == Flow::kAll || flow.takes == comm->rank) {
    require_device_memory(to, bytes);
    require_in_place_or_apart(to, from, bytes, flow.scatters ? comm->rank : 0,
                              flow.scatters ? std::ssize(comm->members) : 1);
  }
  return collect(comm, stream, flow, from, bytes,
                 [=](const Terms& terms) { add_terms(terms, count, type, to); });
}

// Each direction is connected at its first use.
void connect(ncclComm_t comm, int direction) {
  if (comm->connected.insert(direction).second && comm->calls > 0) count("late connections");
}

auto copy_to(void* to) {
  return [to](const Terms& terms) { std::memcpy(to, terms.data(), terms.size()); };
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t /*status*/) {
  return "invalid usage";
}
const char* ncclGetLastError(ncclComm_t /*comm*/) {
  return "Duplicate GPU detected";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static int made = 0;
  const Id ours{world_rank(), 100 * ++made + world_rank()};
  std::memcpy(id, &ours, sizeof(ours));
  return ncclSuccess;
}

// The id's maker hears from everyone, and tells everyone.
ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int size, ncclUniqueId unique, int rank,
                                    ncclConfig_t* config) {
  require(config->blocking == 0, "a blocking communicator cannot be aborted safely");
  require(setting("NCCL_LAUNCH_ORDER_IMPLICIT", 0) == 1, "communicators that run at once may deadlock");
  require(config->maxCTAs > 0, "NCCL may take any number of SMs");
  count("communicator bytes", int64_t{config->maxCTAs} * (64 << 20));
  Id id{};
  std::memcpy(&id, &unique, sizeof(id));
  auto* comm = *made = new ncclComm{std::vector<ncclComm::Member>(size), rank, id.tag};
  const char* host = std::getenv("NCCL_HOSTID");
  const auto host_hash = static_cast<int>(host != nullptr ? std::hash<std::string>{}(host) >> 34 : 0);
  std::array entry{rank, world_rank(), host_hash + current_card()};
  if (world_rank() == id.maker) {
    for (int heard = 0; heard < size; ++heard) {
      if (heard > 0)
        MPI_Recv(entry.data(), 3, MPI_INT, MPI_ANY_SOURCE, id.tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      comm->members.at(entry[0]) = {entry[1], entry[2]};
    }
    for (const ncclComm::Member& member : comm->members) {
      if (member.world_rank != id.maker)
        MPI_Send(comm->members.data(), 2 * size, MPI_INT, member.world_rank, id.tag, MPI_COMM_WORLD);
    }
  } else {
    MPI_Sendrecv(entry.data(), 3, MPI_INT, id.maker, id.tag, comm->members.data(), 2 * size, MPI_INT,
                 id.maker, id.tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  std::set<int> cards;
  for (const ncclComm::Member& member : comm->members) cards.insert(member.card);
  if (std::ssize(cards) < size) return ncclInvalidUsage;
  comm->unfinished = [] {};
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* status) {
  if (comm->unfinished && comm->caller == std::this_thread::get_id())
    std::exchange(comm->unfinished, nullptr)();
  *status = comm->unfinished ? ncclInProgress : ncclSuccess;
  if (comm->calls > 1 && setting("KERF_DOUBLE_NETWORK_ERROR", 0) == 1 &&
      comm->caller != std::this_thread::get_id())
    *status = ncclRemoteError;
  return ncclSuccess;
}

ncclResult_t ncclGetVersion(int* version) {
  *version = static_cast<int>(setting("KERF_DOUBLE_NCCL_VERSION", NCCL_VERSION_CODE));
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  grouped.open = true;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const Grouped ended = std::exchange(grouped, {});
  if (ended.calls.empty()) return ncclSuccess;
  return now_or_later(ended.comm, [ended] { queue_kernel(ended.stream, ended.calls); });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  require(!comm->unfinished && !comm->is_finalized, "ncclCommFinalize during another call, or twice");
  comm->unfinished = [comm] { comm->is_finalized = true; };
  return ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  require(comm->is_finalized, "ncclCommDestroy may block unless ncclCommFinalize has finished");
  count("communicators closed");
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  count("communicators aborted");
  require(grouped.open, "an abort on its own may wait for another communicator's stuck kernel");
  while (setting("KERF_DOUBLE_STUCK_ABORT", 0) == 1) std::this_thread::sleep_for(std::chrono::seconds(1));
  *comm->aborted = true;
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  require_device_memory(from, bytes_of(count, type));
  connect(comm, peer);
  return exchange(comm, stream, [=, copy = *comm](Requests& requests) {
    post(MPI_Issend, from, bytes_of(count, type), copy, peer, requests);
  });
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  require_device_memory(to, bytes_of(count, type));
  connect(comm, ~peer);
  return exchange(comm, stream, [=, copy = *comm](Requests& requests) {
    std::memset(to, 0xff, bytes_of(count, type));  // the buffer is NCCL's from now on
    post(MPI_Irecv, to, bytes_of(count, type), copy, peer, requests);
  });
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  return reduce(comm, stream, {}, from, to, count, type, op);
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  return reduce(comm, stream, {.takes = root}, from, to, count, type, op);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  return reduce(comm, stream, {.scatters = true}, from, to, count, type, op);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  const int bytes = bytes_of(count, type);
  require_device_memory(to, bytes * std::ssize(comm->members));
  require_in_place_or_apart(from, to, bytes, comm->rank, std::ssize(comm->members));
  return collect(comm, stream, {}, from, bytes, copy_to(to));
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  const int bytes = bytes_of(count, type);
  require_device_memory(to, bytes);
  if (root == comm->rank) require_in_place_or_apart(from, to, bytes, 0, 1);
  return collect(comm, stream, {.gives = root}, from, bytes, copy_to(to));
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

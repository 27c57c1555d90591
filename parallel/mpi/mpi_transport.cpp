#include "parallel/mpi/mpi_transport.h"

#include <mpi.h>

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <exception>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "core/error.h"
#include "parallel/mpi/all_to_all.h"
#include "parallel/mpi/patience.h"
#include "parallel/mpi/ring.h"
#include "parallel/mpi/window.h"

namespace kerf {
namespace {

constexpr int kTransferTag = 0;
constexpr std::chrono::milliseconds kPollInterval{1};
// Over TCP, one test reads one fragment from a peer, and a piece takes several before it shows as ended.
constexpr int kTriesEachPoll = 4;

void copy_unless_there(const Tensor& from, std::byte* to) {
  if (from.size() > 0 && from.data != to) std::memcpy(to, from.data, from.bytes());
}

void require_summable(const Tensor& tensor) {
  ensure(tensor.dtype != DType::int32 && tensor.dtype != DType::float16, "MPI cannot reduce {}",
         name_of(tensor.dtype));
}

std::vector<int64_t> cuts_in_bytes(const Tensor& whole, std::span<const int64_t> cuts) {
  std::vector<int64_t> bytes(cuts.begin(), cuts.end());
  for (int64_t& cut : bytes) cut *= whole.cols * size_of(whole.dtype);
  return bytes;
}

MPI_Comm open_communicator(const World& world, std::vector<int> ranks) {
  for (int& rank : ranks) rank = world.launcher_rank(rank);
  MPI_Group everyone = MPI_GROUP_NULL;
  MPI_Group members = MPI_GROUP_NULL;
  MPI_Comm communicator = MPI_COMM_NULL;
  MPI_Comm_group(MPI_COMM_WORLD, &everyone);
  MPI_Group_incl(everyone, static_cast<int>(ranks.size()), ranks.data(), &members);
  MPI_Comm_create_group(MPI_COMM_WORLD, members, 0, &communicator);
  MPI_Group_free(&members);
  MPI_Group_free(&everyone);
  return communicator;
}

// A peer's send may end only on a reply that MPI has queued here, and sends when it is next called.
void flush_acknowledgements() {
  int found = 0;
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_SELF, &found, MPI_STATUS_IGNORE);
}

class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(const World* world) : world_(world) {}
  MpiTransport(const MpiTransport&) = delete;
  MpiTransport& operator=(const MpiTransport&) = delete;

  ~MpiTransport() override {
    {
      const std::lock_guard lock(mutex_);
      closing_ = true;
    }
    wake_.notify_one();
    if (poller_.joinable()) poller_.join();
    if (std::uncaught_exceptions() > 0) return;  // freeing is collective, and the others may never come
    if (world_ == nullptr) return;
    const Pulse::Wait wait(world_->pulse(), "the closing of a group");
    for (Channel& channel : channels_) {
      channel.route.reset();
      if (channel.communicator != MPI_COMM_NULL) MPI_Comm_free(&channel.communicator);
    }
  }

  Group join(const std::vector<int>& ranks, Traffic /*traffic*/) override {
    Channel channel;
    if (ranks.size() > 1) {
      ensure(world_ != nullptr, "a lone rank's transport cannot join {} ranks", ranks.size());
      channel.communicator = open_communicator(*world_, ranks);
      MPI_Comm_rank(channel.communicator, &channel.place.member);
      MPI_Comm_size(channel.communicator, &channel.place.members);
      if (std::ranges::all_of(ranks, [&](int rank) { return world_->share_a_host(rank, ranks.front()); }))
        channel.route = open_window(channel.communicator, channel.place, world_->ranks_on_host());
      if (!channel.route) channel.route = make_ring(channel.communicator, channel.place, messages_);
      if (!poller_.joinable() && mpi_allows_threads()) poller_ = std::thread([this] { poll_while_busy(); });
    }
    const std::lock_guard lock(mutex_);
    channels_.push_back(std::move(channel));
    return static_cast<Group>(channels_.size() - 1);
  }

  Ticket start_all_reduce(Group group, const Tensor& in, const Tensor& out) override {
    ensure(in.contiguous() && out.contiguous() && in.bytes() == out.bytes(),
           "an all-reduce needs two like tensors");
    const Channel& channel = channel_of(group);
    if (channel.place.members == 1) {
      copy_unless_there(in, out.data);
      return Ticket::none;
    }
    require_summable(out);
    return start_collective(channel,
                            Collective::all_reduce(out.dtype, in.data, out.data, out.size(), channel.place));
  }

  Ticket start_reduce_scatter(Group group, const Tensor& whole, const Tensor& own,
                              std::span<const int64_t> cuts) override {
    const Channel& channel = channel_of(group);
    checked_part(whole, own, cuts, channel.place.member, channel.place.members);
    if (channel.place.members == 1) {
      copy_unless_there(whole, own.data);
      return Ticket::none;
    }
    require_summable(whole);
    return start_collective(channel,
                            {whole.dtype, whole.data, own.data, nullptr, cuts_in_bytes(whole, cuts)});
  }

  Ticket start_all_gather(Group group, const Tensor& own, const Tensor& whole,
                          std::span<const int64_t> cuts) override {
    const Channel& channel = channel_of(group);
    const Range rows = checked_part(whole, own, cuts, channel.place.member, channel.place.members);
    std::byte* place = whole.data + rows.begin * whole.cols * size_of(whole.dtype);
    copy_unless_there(own, place);
    if (channel.place.members == 1) return Ticket::none;
    return start_collective(channel, {whole.dtype, nullptr, place, whole.data, cuts_in_bytes(whole, cuts)});
  }

  Ticket start_all_to_all(Group group, const AllToAll& exchange) override {
    const Channel& channel = channel_of(group);
    std::function<void()> ending;
    const Ticket ticket = start([&](Unfinished& unfinished) {
      ending = post_all_to_all(exchange, channel.communicator, channel.place, messages_, unfinished);
    });
    endings_[ticket] = std::move(ending);
    return ticket;
  }

  Ticket start_send(Group group, int peer, const Tensor& tensor) override {
    return start_transfer(&Messages::send, group, peer, tensor);
  }

  Ticket start_receive(Group group, int peer, const Tensor& tensor) override {
    return start_transfer(&Messages::receive, group, peer, tensor);
  }

  // Advances every exchange, since another rank may be waiting for any. The lock keeps the poller asleep.
  void wait(Ticket ticket) override {
    const std::lock_guard lock(mutex_);
    const auto found = exchanges_.find(ticket);
    if (found == exchanges_.end()) return;
    for (Patience patience; found->second > 0;) {
      if (advance()) {
        patience = {};
      } else {
        if (!messages_.busy()) flush_acknowledgements();
        patience.pause();
      }
    }
    exchanges_.erase(found);
    if (const auto ending = endings_.extract(ticket)) ending.mapped()();
  }

  void poll() override {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) advance_until_idle(1);
  }

 private:
  struct Channel {
    MPI_Comm communicator = MPI_COMM_NULL;
    Membership place;
    std::unique_ptr<Route> route;  // null in a group of one
  };

  const Channel& channel_of(Group group) const { return channels_.at(static_cast<size_t>(group)); }

  Ticket start_collective(const Channel& channel, Collective collective) {
    if (collective.bytes() == 0) return Ticket::none;
    return start([&](Unfinished& unfinished) {
      channel.route->start(std::make_shared<const Collective>(std::move(collective)), unfinished);
      channel.route->advance();
    });
  }

  Ticket start_transfer(auto post, Group group, int peer, const Tensor& tensor) {
    ensure(tensor.contiguous(), "a transfer needs a contiguous tensor");
    const Messages::Address address{channel_of(group).communicator, peer, kTransferTag};
    return start(
        [&](Unfinished& unfinished) { (messages_.*post)(address, tensor.data, tensor.bytes(), unfinished); });
  }

  Ticket start(const auto& begin) {
    const std::lock_guard lock(mutex_);
    const auto ticket = static_cast<Ticket>(++issued_);
    begin(exchanges_[ticket]);
    if (std::exchange(parked_, false)) wake_.notify_one();
    return ticket;
  }

  bool advance() {
    bool moved = messages_.advance();
    for (const Channel& channel : channels_) {
      if (channel.route && channel.route->advance()) moved = true;
    }
    if (moved) world_->pulse().beat();
    return moved;
  }

  // Until that many tries in a row have ended nothing.
  void advance_until_idle(int tries) {
    for (int idle = 0; idle < tries;) idle = advance() ? 0 : idle + 1;
  }

  bool busy() const {
    return messages_.busy() || std::ranges::any_of(channels_, [](const Channel& channel) {
             return channel.route && channel.route->busy();
           });
  }

  void poll_while_busy() {
    std::unique_lock lock(mutex_);
    while (!wake_.wait_for(lock, kPollInterval, [&] { return closing_; })) {
      advance_until_idle(kTriesEachPoll);
      parked_ = !busy();
      wake_.wait(lock, [&] { return !parked_ || closing_; });
    }
  }

  const World* world_;
  std::unordered_map<Ticket, std::function<void()>> endings_;  // of the all-to-alls
  std::mutex mutex_;  // guards all that follows, but only the caller's thread changes the list of channels
  Messages messages_;
  std::vector<Channel> channels_;
  std::unordered_map<Ticket, Unfinished> exchanges_;  // until they are waited for
  uint64_t issued_ = 0;
  bool parked_ = false;  // the poller sleeps until the next start
  bool closing_ = false;
  std::condition_variable wake_;
  std::thread poller_;
};

}  // namespace

std::unique_ptr<Transport> make_mpi_transport(const World& world) {
  return std::make_unique<MpiTransport>(&world);
}

std::unique_ptr<Transport> make_mpi_transport() {
  return std::make_unique<MpiTransport>(nullptr);
}

}  // namespace kerf

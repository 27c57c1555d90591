#include "parallel/nccl/nccl_transport.h"

#include <algorithm>
#include <deque>
#include <map>
#include <unordered_map>

#include "core/error.h"
#include "parallel/nccl/communicators.h"

namespace kerf {
namespace {

ncclDataType_t nccl_type(const Tensor& tensor) {
  ensure(tensor.contiguous(), "an exchange needs a contiguous tensor");
  switch (tensor.dtype) {
    case DType::float32: return ncclFloat32;
    case DType::float64: return ncclFloat64;
    case DType::bfloat16: return ncclBfloat16;
    default: throw Error("internal error: an exchange of {}", name_of(tensor.dtype));
  }
}

bool are_even(std::span<const int64_t> cuts) {
  return std::ranges::adjacent_find(
             cuts, [&](int64_t begin, int64_t end) { return end - begin != cuts[1]; }) == cuts.end();
}

// Each group has a stream, so that neither a gradient bucket nor a send that its peer has not reached yet
// holds up a tensor group's all-reduce. Ranks issue their exchanges in an order that finishes even if each
// blocks, which is what NCCL's implicit launch order asks.
class NcclTransport final : public Transport {
 public:
  NcclTransport(Transport& host, RankPlace place, cuda::Stream& compute, SmClaims& claims)
      : host_(host), place_(std::move(place)), compute_(compute), claims_(claims) {
    compute.after_each_wait([this] { communicators_.check(); });
  }
  NcclTransport(const NcclTransport&) = delete;
  NcclTransport& operator=(const NcclTransport&) = delete;
  ~NcclTransport() override {
    compute_.after_each_wait({});
    claims_ = {};
  }

  // A communicator takes much memory, so like groups share one.
  Group join(const std::vector<int>& ranks, Traffic traffic) override {
    const auto [entry, is_new] = groups_.try_emplace({ranks, traffic}, static_cast<Group>(channels_.size()));
    if (!is_new) return entry->second;
    const auto size = static_cast<int>(ranks.size());
    const auto own = static_cast<int>(std::ranges::find(ranks, place_.rank) - ranks.begin());
    Channel& channel = channels_.emplace_back(
        Channel{.member = own, .members = size, .sms = nccl_sms(traffic, place_.fewest_on_a_host(ranks))});
    if (size == 1) return entry->second;
    channel.communicator = communicators_.open(share_id(ranks, own), size, own, channel.sms);
    channel.stream = std::make_unique<cuda::Stream>(cuda::Stream::Priority::high);
    warm_up(channel, traffic);
    if (traffic == Traffic::transfers) transfer_claims_.insert(channel.sms);
    if (traffic == Traffic::collectives) collective_claims_.insert(channel.sms);
    for (const int transfers : transfer_claims_) {
      for (const int collectives : collective_claims_) claims_.usual.insert(transfers + collectives);
    }
    return entry->second;
  }

  Ticket start_all_reduce(Group group, const Tensor& in, const Tensor& out) override {
    Channel& channel = channel_of(group);
    if (channel.members == 1) return copy(in, out);
    return start(channel, "an all-reduce", out, [&](ncclComm_t communicator, cudaStream_t stream) {
      return ncclAllReduce(in.data, out.data, out.size(), nccl_type(out), ncclSum, communicator, stream);
    });
  }

  // In the next two, `own` is either apart from `whole` or just where NCCL expects it of a call in place.

  Ticket start_reduce_scatter(Group group, const Tensor& whole, const Tensor& own,
                              std::span<const int64_t> cuts) override {
    Channel& channel = channel_of(group);
    checked_part(whole, own, cuts, channel.member, channel.members);
    if (channel.members == 1) return copy(whole, own);
    const char* what = "a reduce-scatter";
    const ncclDataType_t type = nccl_type(whole);
    if (are_even(cuts)) {
      return start(channel, what, whole, [&](ncclComm_t communicator, cudaStream_t stream) {
        return ncclReduceScatter(whole.data, own.data, own.size(), type, ncclSum, communicator, stream);
      });
    }
    return start_by_part(channel, what, whole, cuts, [&](int owner, const Tensor& part) {
      return ncclReduce(part.data, owner == channel.member ? own.data : part.data, part.size(), type, ncclSum,
                        owner, channel.communicator, channel.stream->get());
    });
  }

  Ticket start_all_gather(Group group, const Tensor& own, const Tensor& whole,
                          std::span<const int64_t> cuts) override {
    Channel& channel = channel_of(group);
    checked_part(whole, own, cuts, channel.member, channel.members);
    if (channel.members == 1) return copy(own, whole);
    const char* what = "an all-gather";
    const ncclDataType_t type = nccl_type(whole);
    if (are_even(cuts)) {
      return start(channel, what, whole, [&](ncclComm_t communicator, cudaStream_t stream) {
        return ncclAllGather(own.data, whole.data, own.size(), type, communicator, stream);
      });
    }
    return start_by_part(channel, what, whole, cuts, [&](int owner, const Tensor& part) {
      return ncclBroadcast(owner == channel.member ? own.data : part.data, part.data, part.size(), type,
                           owner, channel.communicator, channel.stream->get());
    });
  }

  // NCCL must be told each size on the host. With every row moving, these are an all-gather and a
  // reduce-scatter, which cross each host's link once.
  Ticket start_all_to_all(Group group, const AllToAll& exchange) override {
    const Channel& channel = channel_of(group);
    const Tensor own = exchange.table.row_slice(exchange.rows_of(channel.member, channel.members));
    const Tensor present = own.row_slice({0, exchange.tokens.rows});
    if (!exchange.combines) {
      copy(exchange.tokens, present);
      return start_all_gather(group, own, exchange.table, exchange.cuts(channel.members));
    }
    const Ticket ticket = start_reduce_scatter(group, exchange.table, own, exchange.cuts(channel.members));
    exchanges_.at(ticket).then_copies = {present, exchange.tokens};
    return ticket;
  }

  Ticket start_send(Group group, int peer, const Tensor& tensor) override {
    return start(channel_of(group), "a send", tensor, [&](ncclComm_t communicator, cudaStream_t stream) {
      return ncclSend(tensor.data, tensor.size(), nccl_type(tensor), peer, communicator, stream);
    });
  }

  Ticket start_receive(Group group, int peer, const Tensor& tensor) override {
    return start(channel_of(group), "a receive", tensor, [&](ncclComm_t communicator, cudaStream_t stream) {
      return ncclRecv(tensor.data, tensor.size(), nccl_type(tensor), peer, communicator, stream);
    });
  }

  void wait(Ticket ticket) override {
    auto entry = exchanges_.extract(ticket);
    if (entry.empty()) return;
    auto& [end, channel, then_copies] = entry.mapped();
    end.hold(compute_);
    copy(then_copies.first, then_copies.second);
    // Its stream runs in order, so after the latest exchange the earlier ones are over too.
    if (channel->latest == ticket) {
      channel->latest = Ticket::none;
      claims_.now -= channel->sms;
    }
    spare_events_.push_back(std::move(end));  // a hold keeps the point that it was given
    communicators_.check();
  }

  void poll() override { communicators_.check(); }

 private:
  // A group of one has no communicator and no stream.
  struct Channel {
    int member;
    int members;
    int sms;
    ncclComm_t communicator = nullptr;
    std::unique_ptr<cuda::Stream> stream;
    Ticket latest = Ticket::none;  // until it is waited for
  };
  struct Exchange {
    cuda::Event end;
    Channel* channel;
    std::pair<Tensor, Tensor> then_copies;
  };

  Channel& channel_of(Group group) { return channels_.at(static_cast<size_t>(group)); }

  // NCCL loads its kernels and connects to a peer at their first use, which takes memory and holds up both
  // ranks. Here that comes before the model is allocated, and cannot upset a schedule.
  void warm_up(const Channel& channel, Traffic traffic) {
    constexpr const char* kWhat = "its first exchange";
    if (!words_) {
      void* memory = nullptr;
      cuda::check(cudaMalloc(&memory, 4 * sizeof(float)), "to allocate");
      words_.reset(memory);
    }
    auto* words = static_cast<float*>(words_.get());
    cudaStream_t stream = channel.stream->get();
    if (traffic == Traffic::transfers) {
      // Each neighbour gets a send and a receive.
      communicators_.enqueue_together(
          channel.communicator, kWhat, channel.members == 2 ? 2 : 4, [&](int call) {
            const int peer = (channel.member + (call < 2 ? 1 : channel.members - 1)) % channel.members;
            return call % 2 == 0 ? ncclSend(words + call, 1, ncclFloat32, peer, channel.communicator, stream)
                                 : ncclRecv(words + call, 1, ncclFloat32, peer, channel.communicator, stream);
          });
    } else {
      communicators_.enqueue(channel.communicator, kWhat, [&] {
        return ncclAllReduce(words, words, 1, ncclFloat32, ncclSum, channel.communicator, stream);
      });
    }
    channel.stream->synchronize();
    communicators_.check();
  }

  // The group's first rank makes the id. It goes down a binary tree.
  ncclUniqueId share_id(const std::vector<int>& ranks, int own) {
    ncclUniqueId id = own == 0 ? Communicators::new_id() : ncclUniqueId{};
    const Tensor bytes = Tensor::dense(&id, DType::int32, 1, sizeof(id) / sizeof(int32_t));
    const Group group = host_.join(ranks);
    if (own > 0) host_.wait(host_.start_receive(group, (own - 1) / 2, bytes));
    for (const int child : {2 * own + 1, 2 * own + 2}) {
      if (child < std::ssize(ranks)) host_.wait(host_.start_send(group, child, bytes));
    }
    return id;
  }

  Ticket copy(const Tensor& from, const Tensor& to) {
    if (from.data != to.data && to.size() > 0) {
      cuda::check(cudaMemcpyAsync(to.data, from.data, to.bytes(), cudaMemcpyDeviceToDevice, compute_.get()),
                  "to copy a tensor");
    }
    return Ticket::none;
  }

  // Makes one call, unless `moved` is empty.
  Ticket start(Channel& channel, const char* what, const Tensor& moved, const auto& call) {
    if (moved.size() == 0) return Ticket::none;
    follow_compute(channel);
    communicators_.enqueue(channel.communicator, what,
                           [&] { return call(channel.communicator, channel.stream->get()); });
    return issue(channel);
  }

  // Makes a call for each part that is not empty.
  Ticket start_by_part(Channel& channel, const char* what, const Tensor& whole, std::span<const int64_t> cuts,
                       const auto& call) {
    if (whole.size() == 0) return Ticket::none;
    follow_compute(channel);
    communicators_.enqueue_together(channel.communicator, what, channel.members, [&](int owner) {
      const Tensor part = whole.row_slice({cuts[owner], cuts[owner + 1]});
      return part.rows == 0 ? ncclSuccess : call(owner, part);
    });
    return issue(channel);
  }

  void follow_compute(const Channel& channel) const {
    ensure(channel.members > 1, "a transfer in a group of one");
    computed_.record(compute_);
    computed_.hold(*channel.stream);
  }

  Ticket issue(Channel& channel) {
    if (spare_events_.empty()) spare_events_.emplace_back();
    cuda::Event done = std::move(spare_events_.back());
    spare_events_.pop_back();
    done.record(*channel.stream);
    const auto ticket = static_cast<Ticket>(++issued_);
    exchanges_.emplace(ticket, Exchange{std::move(done), &channel});
    if (std::exchange(channel.latest, ticket) == Ticket::none) claims_.now += channel.sms;
    return ticket;
  }

  Transport& host_;
  RankPlace place_;
  cuda::Stream& compute_;
  SmClaims& claims_;
  std::deque<Channel> channels_;
  std::map<std::pair<std::vector<int>, Traffic>, Group> groups_;
  std::set<int> transfer_claims_{0}, collective_claims_{0};
  std::unique_ptr<void, void (*)(void*)> words_{nullptr, cuda::free_memory};  // for warming up
  cuda::Event computed_;
  std::unordered_map<Ticket, Exchange> exchanges_;  // until they are waited for
  std::vector<cuda::Event> spare_events_;
  uint64_t issued_ = 0;
  Communicators communicators_;  // last, so that it is closed before the streams go
};

}  // namespace

std::unique_ptr<Transport> make_nccl_transport(Transport& host, RankPlace place, cuda::Stream& compute,
                                               SmClaims& claims) {
  return std::make_unique<NcclTransport>(host, std::move(place), compute, claims);
}

}  // namespace kerf

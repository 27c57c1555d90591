#include "parallel/mpi/ring.h"

#include <array>
#include <cstring>
#include <deque>

namespace kerf {
namespace {

// A round is a series of hops, each of one send and one receive. Rounds are dealt to channels that run side
// by side, each under its own tag, so that a link has pieces queued while a rank is not looking.
class Ring final : public Route {
 public:
  Ring(MPI_Comm group, Membership place, Messages& messages)
      : group_(group), place_(place), messages_(messages) {
    for (int channel = 0; channel < kChannels; ++channel) channels_[channel].tag = 1 + channel;
  }

  void start(const std::shared_ptr<const Collective>& collective, Unfinished& unfinished) override {
    const int64_t rounds = collective->rounds(kPieceBytes);
    for (int64_t round = 0; round < rounds; ++round)
      channels_[dealt_++ % kChannels].rounds.push_back({collective, round, &unfinished});
    unfinished += rounds;
  }

  bool advance() override {
    bool moved = false;
    for (Channel& channel : channels_) {
      for (; !channel.rounds.empty() && channel.messages == 0; moved = true) step(channel);
    }
    return moved;
  }

  bool busy() const override {
    return std::ranges::any_of(channels_, [](const Channel& channel) { return !channel.rounds.empty(); });
  }

 private:
  static constexpr int kChannels = 8;
  static constexpr int64_t kPieceBytes = 128 << 10;
  using Staging = std::array<std::byte, 2 * kPieceBytes>;
  static_assert(Collective::kSmallBytes <= sizeof(Staging));

  struct Channel {
    int tag = 0;
    std::deque<Round> rounds;
    int hops_begun = 0;       // of the first round
    Unfinished messages = 0;  // of the latest hop
    // Left untouched, so that it takes no memory until it is used.
    std::unique_ptr<Staging> staging = std::make_unique_for_overwrite<Staging>();

    std::byte* half(int hop) const { return staging->data() + hop % 2 * kPieceBytes; }
  };

  void step(Channel& channel) {
    const Round& round = channel.rounds.front();
    const int hop = channel.hops_begun++;
    if (round.collective->is_small_all_reduce() ? step_small_all_reduce(channel, *round.collective, hop)
                                                : step_round(channel, round, hop))
      return;
    --*round.unfinished;
    channel.rounds.pop_front();
    channel.hops_begun = 0;
  }

  // The next two end the hop before `hop` and begin that one, or return false if the round has no more.

  // Each hop passes on the piece that the hop before brought. In the first members - 1 it is a partial sum
  // on its way to its owner, and in as many more a finished piece on its way from there.
  bool step_round(Channel& channel, const Round& round, int hop) {
    const Collective& job = *round.collective;
    const int reducing_hops = place_.members - 1;
    if (!job.reduces()) hop += reducing_hops;
    const Range sent = job.piece(place_.after(-1 - hop), round.index, kPieceBytes);
    const Range received = job.piece(place_.after(-2 - hop), round.index, kPieceBytes);
    if (job.reduces() && hop > 0 && hop <= reducing_hops) {
      std::byte* brought = channel.half(hop - 1);
      std::byte* total = hop < reducing_hops ? brought : job.own + (sent.begin - job.cuts[place_.member]);
      job.add(total, brought, job.terms + sent.begin, sent.size());
    }
    if (hop == (job.gathers() ? 2 : 1) * reducing_hops) return false;

    const bool reducing = hop < reducing_hops;
    const std::byte* from =
        hop == 0 ? job.terms + sent.begin : (reducing ? channel.half(hop - 1) : job.whole + sent.begin);
    messages_.receive({group_, place_.after(-1), channel.tag},
                      reducing ? channel.half(hop) : job.whole + received.begin, received.size(),
                      channel.messages);
    messages_.send({group_, place_.after(1), channel.tag}, from, sent.size(), channel.messages);
    return true;
  }

  // Bruck's all-gather: the staging holds the terms of this member and those after it, twice as many each
  // hop.
  bool step_small_all_reduce(Channel& channel, const Collective& job, int hop) {
    const int64_t bytes = job.bytes();
    const auto held = [&](int index) { return channel.staging->data() + index * bytes; };
    if (hop == 0) std::memcpy(held(0), job.terms, bytes);
    if (const int count = 1 << hop; count < place_.members) {
      const int64_t passed = std::min(count, place_.members - count) * bytes;
      messages_.receive({group_, place_.after(count), channel.tag}, held(count), passed, channel.messages);
      messages_.send({group_, place_.after(-count), channel.tag}, held(0), passed, channel.messages);
      return true;
    }
    const auto term = [&](int member) {
      return held((member - place_.member + place_.members) % place_.members);
    };
    for (int member = 1; member < place_.members; ++member)
      job.add(job.whole, member == 1 ? term(0) : job.whole, term(member), bytes);
    return false;
  }

  MPI_Comm group_;
  Membership place_;
  Messages& messages_;
  std::array<Channel, kChannels> channels_;
  uint64_t dealt_ = 0;
};

}  // namespace

std::unique_ptr<Route> make_ring(MPI_Comm group, Membership place, Messages& messages) {
  return std::make_unique<Ring>(group, place, messages);
}

}  // namespace kerf

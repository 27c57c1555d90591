#include "parallel/mpi/window.h"

#include <sys/resource.h>
#include <sys/statvfs.h>

#include <array>
#include <atomic>
#include <cstring>
#include <deque>
#include <exception>
#include <span>

#include "parallel/mpi/patience.h"

namespace kerf {
namespace {

constexpr int kSlots = 4;
constexpr int64_t kSlotBytes = 128 << 10;
constexpr int64_t kLineBytes = 128;  // a cache line on some Arm cores, and a prefetched pair on x86
constexpr int kMostMembers = 64;     // beyond which a slot's pieces are too small
static_assert(Collective::kSmallBytes / 2 <= kSlotBytes);

// How many rounds a member has taken through a stage. A store releases what the member did to the slots, and
// the others' loads acquire it.
struct alignas(kLineBytes) Count {
  std::atomic<int64_t> rounds;
};
static_assert(std::atomic<int64_t>::is_always_lock_free, "a lock would not be shared between processes");

// A member's part of the window. Only that member writes to it.
struct Segment {
  Count offered;   // its terms of the others' pieces are in the round's slot
  Count added;     // its own piece is finished, and in the slot if the others need it
  Count finished;  // it has read all that it needs from the others' slots
  std::array<std::array<std::byte, kSlotBytes>, kSlots> slots;
};

// Rounds are numbered through all the group's collectives, and take the slots in turn. Each goes through the
// three stages of a segment, so a member can be up to kSlots rounds ahead of the slowest.
class Window final : public Route {
 public:
  Window(MPI_Win window, Segment* segments, Membership place)
      : window_(window), segments_(segments, place.members), place_(place) {}
  Window(std::shared_ptr<std::vector<Segment>> segments, Membership place)
      : segments_(*segments), place_(place), own_segments_(std::move(segments)) {}
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;

  ~Window() override {
    if (!own_segments_ && std::uncaught_exceptions() == 0)
      MPI_Win_free(&window_);  // else the others may never come
  }

  void start(const std::shared_ptr<const Collective>& collective, Unfinished& unfinished) override {
    const int64_t rounds = collective->rounds(piece_bytes(*collective));
    for (int64_t round = 0; round < rounds; ++round) rounds_.push_back({collective, round, &unfinished});
    unfinished += rounds;
  }

  bool advance() override {
    const int64_t before = offered_ + added_ + finished_;
    if (offered_ < finished_ + std::ssize(rounds_) && all_past(&Segment::finished, offered_ - kSlots)) {
      offer(round_at(offered_));
      publish(&Segment::offered, ++offered_);
    }
    if (added_ < offered_ &&
        (!round_at(added_).collective->reduces() || all_past(&Segment::offered, added_))) {
      add(round_at(added_));
      publish(&Segment::added, ++added_);
    }
    if (finished_ < added_ &&
        (!collects(*rounds_.front().collective) || all_past(&Segment::added, finished_))) {
      collect(rounds_.front());
      --*rounds_.front().unfinished;
      rounds_.pop_front();
      publish(&Segment::finished, ++finished_);
    }
    return offered_ + added_ + finished_ > before;
  }

  bool busy() const override { return !rounds_.empty(); }

 private:
  static bool collects(const Collective& job) { return job.gathers() && !job.is_small_all_reduce(); }

  // A slot holds a piece of every member's part, or in an all-gather only the holder's own.
  int64_t piece_bytes(const Collective& job) const {
    return job.reduces() ? kSlotBytes / place_.members / kLineBytes * kLineBytes : kSlotBytes;
  }
  Range piece(const Round& round, int owner) const {
    return round.collective->piece(owner, round.index, piece_bytes(*round.collective));
  }
  std::byte* slot(int holder, int64_t number) const {
    return segments_[holder].slots[number % kSlots].data();
  }
  std::byte* place_in(std::byte* start, const Collective& job, int owner) const {
    return job.reduces() ? start + owner * piece_bytes(job) : start;
  }

  const Round& round_at(int64_t number) const { return rounds_[number - finished_]; }

  bool all_past(Count Segment::* stage, int64_t number) const {
    return std::ranges::all_of(segments_, [&](const Segment& segment) {
      return (segment.*stage).rounds.load(std::memory_order_acquire) > number;
    });
  }
  void publish(Count Segment::* stage, int64_t rounds) const {
    (segments_[place_.member].*stage).rounds.store(rounds, std::memory_order_release);
  }

  void offer(const Round& round) const {
    const Collective& job = *round.collective;
    std::byte* mine = slot(place_.member, offered_);
    if (job.is_small_all_reduce()) {
      std::memcpy(mine, job.terms, job.bytes());
    } else if (job.reduces()) {
      for (int step = 1; step < place_.members; ++step) {
        const int owner = place_.after(step);
        const Range bytes = piece(round, owner);
        std::memcpy(place_in(mine, job, owner), job.terms + bytes.begin, bytes.size());
      }
    }
  }

  void add(const Round& round) const {
    const Collective& job = *round.collective;
    if (job.is_small_all_reduce()) {
      for (int member = 1; member < place_.members; ++member)
        job.add(job.whole, member == 1 ? slot(0, added_) : job.whole, slot(member, added_), job.bytes());
      return;
    }
    const Range bytes = piece(round, place_.member);
    if (bytes.empty()) return;
    const auto held_by = [&](int steps) {
      return place_in(slot(place_.after(steps), added_), job, place_.member);
    };
    std::byte* result = job.own + (bytes.begin - job.cuts[place_.member]);
    if (job.reduces()) {
      const std::byte* others = held_by(1);
      for (int step = 2; step < place_.members; ++step) {
        job.add(held_by(0), others, held_by(step), bytes.size());
        others = held_by(0);
      }
      job.add(result, others, job.terms + bytes.begin, bytes.size());
    }
    if (job.gathers()) std::memcpy(held_by(0), result, bytes.size());
  }

  void collect(const Round& round) const {
    const Collective& job = *round.collective;
    if (!collects(job)) return;
    for (int step = 1; step < place_.members; ++step) {
      const int owner = place_.after(step);
      const Range bytes = piece(round, owner);
      std::memcpy(job.whole + bytes.begin, place_in(slot(owner, finished_), job, owner), bytes.size());
    }
  }

  MPI_Win window_ = MPI_WIN_NULL;
  std::span<Segment> segments_;
  Membership place_;
  std::shared_ptr<std::vector<Segment>> own_segments_;  // between threads, in place of a window
  std::deque<Round> rounds_;                            // the first is number `finished_`
  int64_t offered_ = 0;
  int64_t added_ = 0;
  int64_t finished_ = 0;
};

// Open MPI hangs if one rank fails to make the window's file, and a page that /dev/shm cannot supply is a
// crash. So there must be room for all the host's ranks to open a window at once, and then to fill MPI's own
// buffers.
bool has_room(int ranks_on_host) {
  constexpr uint64_t kOpenMpiBytes = 4 << 20;
  const uint64_t wanted = ranks_on_host * (sizeof(Segment) + kOpenMpiBytes);
  struct statvfs space{};
  rlimit file_size{};
  return ::statvfs("/dev/shm", &space) == 0 && space.f_bavail * space.f_frsize >= wanted &&
         ::getrlimit(RLIMIT_FSIZE, &file_size) == 0 && file_size.rlim_cur >= wanted;
}

bool all_agree(MPI_Comm group, bool agrees) {
  int all = agrees ? 1 : 0;
  call_patiently(MPI_Iallreduce, MPI_IN_PLACE, &all, 1, MPI_INT, MPI_MIN, group);
  return all == 1;
}

}  // namespace

std::vector<std::unique_ptr<Route>> open_window_between_threads(int members) {
  const auto segments = std::make_shared<std::vector<Segment>>(members);
  std::vector<std::unique_ptr<Route>> routes(members);
  for (int member = 0; member < members; ++member)
    routes[member] = std::make_unique<Window>(segments, Membership{member, members});
  return routes;
}

std::unique_ptr<Route> open_window(MPI_Comm group, Membership place, int ranks_on_host) {
  if (place.members > kMostMembers || !all_agree(group, has_room(ranks_on_host))) return nullptr;
  size_t bytes = place.members * sizeof(Segment) + alignof(Segment);
  void* memory = nullptr;
  MPI_Win window = MPI_WIN_NULL;
  MPI_Comm_set_errhandler(group, MPI_ERRORS_RETURN);
  const int status = MPI_Win_allocate_shared(place.member == 0 ? static_cast<MPI_Aint>(bytes) : 0, 1,
                                             MPI_INFO_NULL, group, static_cast<void*>(&memory), &window);
  MPI_Comm_set_errhandler(group, MPI_ERRORS_ARE_FATAL);
  if (!all_agree(group, status == MPI_SUCCESS)) return nullptr;

  MPI_Aint size = 0;
  int unit = 0;
  MPI_Win_shared_query(window, 0, &size, &unit, static_cast<void*>(&memory));
  // Each process maps it at the same place in a page, so all align alike.
  auto* segments =
      static_cast<Segment*>(std::align(alignof(Segment), place.members * sizeof(Segment), memory, bytes));
  new (segments + place.member) Segment();  // zeroing takes its pages now, while there is room
  std::atomic_thread_fence(std::memory_order_seq_cst);
  call_patiently(MPI_Ibarrier, group);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return std::make_unique<Window>(window, segments, place);
}

}  // namespace kerf

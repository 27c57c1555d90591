#include "parallel/mpi/world.h"

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <exception>
#include <limits>
#include <string_view>
#include <thread>

#include "core/stopwatch.h"
#include "parallel/mpi/patience.h"
#include "parallel/mpi/watchdog.h"

// MPI's default error handler ends the whole job with a message, so no call here or in the transport can
// return a failure.

namespace kerf {
struct World::Channels {
  MPI_Comm control = MPI_COMM_NULL;
  MPI_Comm failures = MPI_COMM_NULL;  // apart from all other messages, since a failure may come at any point
};

World::World(const Launcher& launcher) : uses_mpi_(launcher.needs_mpi()) {
  if (launcher.is_foreign()) throw InputError("{}", launcher.describe_mismatch());
  if (!uses_mpi_) return;
  // Only shared windows are used, and some of Open MPI 5's other kinds print errors when they are merely
  // asked.
  ::setenv("OMPI_MCA_osc", "sm", 0);
  int provided = 0;
  // A transport's thread goes on with its exchanges during the calls here.
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
  Place place;
  MPI_Comm_rank(MPI_COMM_WORLD, &place.launcher_rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);
  if (size_ == 1 && launcher.has_several()) {
    MPI_Finalize();
    throw InputError("{}", launcher.describe_mismatch());
  }
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &rank_on_host_);
  call_patiently(MPI_Iallreduce, &place.launcher_rank, &place.host, 1, MPI_INT, MPI_MIN, host);
  MPI_Comm_free(&host);
  places_.resize(size_);
  call_patiently(MPI_Iallgather, &place, 1, MPI_2INT, places_.data(), 1, MPI_2INT, MPI_COMM_WORLD);
  std::ranges::sort(places_);
  rank_ = static_cast<int>(std::ranges::find(places_, place) - places_.begin());
  channels_ = std::make_unique<Channels>();
  MPI_Comm_split(MPI_COMM_WORLD, 0, rank_, &channels_->control);
  MPI_Comm_dup(MPI_COMM_WORLD, &channels_->failures);
}

World::~World() {
  const Pulse::Task task(pulse_, "ending");
  const Pulse::Wait wait(pulse_, "MPI's shutdown");
  if (watchdog_) watchdog_->hang_up();
  if (uses_mpi_) MPI_Finalize();
}

void World::watch_for_hangs(double timeout_seconds) const {
  const double agreed = least(rank_ == 0 ? timeout_seconds : std::numeric_limits<double>::infinity());
  watchdog_ = std::make_unique<Watchdog>(*this, channels_ ? channels_->control : MPI_COMM_NULL, agreed);
}

void World::record_hangs_with(HangRecorder recorder) const {
  ensure(watchdog_ != nullptr, "there is no watchdog yet");
  watchdog_->record_with(std::move(recorder));
}

bool World::hears_all_ranks() const {
  return watchdog_ && watchdog_->hears_all_ranks();
}

int World::ranks_on_host() const {
  return static_cast<int>(std::ranges::count(places_, places_[rank_].host, &Place::host));
}

std::string World::broadcast_from(int root, std::string bytes) const {
  if (size_ == 1) return bytes;
  ensure(bytes.size() <= INT_MAX, "a control message of {} bytes", bytes.size());
  const Pulse::Wait wait(pulse_, "a broadcast");
  int length = static_cast<int>(bytes.size());
  call_patiently(MPI_Ibcast, &length, 1, MPI_INT, root, channels_->control);
  bytes.resize(length);
  call_patiently(MPI_Ibcast, bytes.data(), length, MPI_BYTE, root, channels_->control);
  return bytes;
}

std::vector<std::string> World::gather(const std::string& bytes) const {
  if (size_ == 1) return {bytes};
  const Pulse::Wait wait(pulse_, "a gather of reports");
  const int length = static_cast<int>(bytes.size());
  std::vector<int> lengths(rank_ == 0 ? size_ : 0);
  call_patiently(MPI_Igather, &length, 1, MPI_INT, lengths.data(), 1, MPI_INT, 0, channels_->control);
  std::vector<int> offsets;
  int64_t total = 0;
  for (const int part : lengths) {
    offsets.push_back(static_cast<int>(total));
    total += part;
  }
  ensure(total <= INT_MAX, "control messages of {} bytes", total);
  std::string joined(total, '\0');
  call_patiently(MPI_Igatherv, bytes.data(), length, MPI_BYTE, joined.data(), lengths.data(), offsets.data(),
                 MPI_BYTE, 0, channels_->control);
  std::vector<std::string> parts(lengths.size());
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = joined.substr(offsets[i], lengths[i]);
  return parts;
}

void World::pass_up_tree(const std::function<void(const std::string&)>& take,
                         const std::function<std::string()>& give) const {
  const Pulse::Wait wait(pulse_, "a gather of reports");
  for (int distance = 1; distance < size_; distance *= 2) {
    const bool gives = (rank_ & distance) != 0;
    const int peer = rank_ ^ distance;
    if (peer >= size_) continue;
    std::string bytes = gives ? give() : "";
    ensure(bytes.size() <= INT_MAX, "a control message of {} bytes", bytes.size());
    int length = static_cast<int>(bytes.size());
    const auto transfer = [&](auto start) {
      call_patiently(start, &length, 1, MPI_INT, peer, 0, channels_->control);
      bytes.resize(length);
      call_patiently(start, bytes.data(), length, MPI_BYTE, peer, 0, channels_->control);
    };
    if (gives) return transfer(MPI_Isend);
    transfer(MPI_Irecv);
    take(bytes);
  }
}

void World::all_reduce_max(std::span<double> numbers) const {
  if (size_ == 1) return;
  const Pulse::Wait wait(pulse_, "a barrier");
  call_patiently(MPI_Iallreduce, MPI_IN_PLACE, numbers.data(), static_cast<int>(numbers.size()), MPI_DOUBLE,
                 MPI_MAX, channels_->control);
}

double World::least(double number) const {
  double negated = -number;
  all_reduce_max({&negated, 1});
  return -negated;
}

int64_t World::sum(int64_t number) const {
  if (size_ == 1) return number;
  const Pulse::Wait wait(pulse_, "a barrier");
  call_patiently(MPI_Iallreduce, MPI_IN_PLACE, &number, 1, MPI_INT64_T, MPI_SUM, channels_->control);
  return number;
}

void World::together(const std::function<void()>& work) const {
  struct {
    int rank;
    int status;
  } first_failure{size_, 0};
  std::string message;
  std::exception_ptr own_failure;
  try {
    work();
  } catch (const std::exception& failure) {
    first_failure = {rank_, exit_status(failure)};
    own_failure = std::current_exception();
    message = failure.what();
    if (rank_ != 0) message += fmt::format(" (rank {} on {})", rank_, host_name());
  }
  if (size_ > 1) {
    const Pulse::Wait wait(pulse_, "a barrier");
    call_patiently(MPI_Iallreduce, MPI_IN_PLACE, &first_failure, 1, MPI_2INT, MPI_MINLOC, channels_->control);
  }
  if (first_failure.rank == size_) return;
  message = broadcast_from(first_failure.rank, message);
  if (!own_failure) throw JobError(first_failure.status, message);
  try {
    std::rethrow_exception(own_failure);
  } catch (const std::exception&) {
    std::throw_with_nested(JobError(first_failure.status, message));
  }
}

bool World::all_fail_too() const {
  if (size_ == 1) return true;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(channels_->failures, &request);
  const Patience patience;
  for (const Stopwatch waited; waited.seconds() < 2; patience.pause()) {
    if (has_finished(request)) return true;
  }
  return false;
}

void World::abort(int status) const {
  if (watchdog_) watchdog_->fall_silent();
  if (uses_mpi_) {
    // MPI_Abort waits for the launcher, which may be out of reach.
    std::thread([status] {
      std::this_thread::sleep_for(std::chrono::seconds(2));
      std::_Exit(status);
    }).detach();
    MPI_Abort(MPI_COMM_WORLD, status);
  }
  std::_Exit(status);
}

std::string host_name() {
  std::array<char, 256> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "an unnamed host";
}

}  // namespace kerf

// Usage: transport_ranks mpi|no-window|staged|nccl. Every rank of an mpirun job runs these tests together, on
// that transport. With no-window it is MPI's, launched so that no shared window can be had.

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <fstream>
#include <thread>

#include "core/random.h"
#include "parallel/mesh.h"
#include "parallel/mpi/mpi_transport.h"
#include "parallel/nccl_terms.h"
#include "worker/backend/backend.h"
#include "worker/backend/floats.h"
#include "worker/backend/gpu_plugin.h"
#include "worker/backend/staged_transport.h"
#include "worker/kernels/cpu/cpu_device.h"

namespace kerf {
namespace {

using Floats = std::vector<float>;

const World& world() {
  static const World kWorld;
  return kWorld;
}

std::string& mode() {
  static std::string mode;
  return mode;
}

// The sum of those ranks' terms. They are small whole numbers, so that it is exact in any order and dtype.
Floats sum_of(const std::vector<int>& ranks, int64_t count, int salt = 0) {
  Floats sum(count);
  for (const int rank : ranks) {
    for (int64_t i = 0; i < count; ++i)
      sum[i] += static_cast<float>((i * (rank + 1) + i / 29 + i / 1009 + rank + salt) % 31);
  }
  return sum;
}

class Exchanges : public testing::Test {
 protected:
  const int rank = world().rank();
  const int size = world().size();
  const std::vector<int> ranks = Mesh{.data = size}.all_ranks();
  const bool on_host = mode() == "mpi" || mode() == "no-window";
  const std::unique_ptr<Transport> host = make_mpi_transport(world());
  std::unique_ptr<Device> device = make_cpu_device(1);
  std::vector<DeviceMemory> memory;
  const std::unique_ptr<Transport> over_host = open_other();
  Transport& transport = on_host ? *host : *over_host;
  const Group everyone = transport.join(ranks);

  std::unique_ptr<Transport> open_other() {
    if (mode() != "nccl") return make_staged_transport(*device, *host, rank);
    std::unique_ptr<GpuDevice> gpu = load_gpu_plugin().open({.rank_on_host = world().rank_on_host()});
    std::unique_ptr<Transport> nccl = gpu->make_transport(*host, place_in(world()));
    device = std::move(gpu);
    return nccl;
  }

  // An empty tensor has no memory.
  Tensor place(const Floats& values, DType dtype = DType::float32, int64_t cols = 1) {
    Tensor tensor = Tensor::dense(nullptr, dtype, std::ssize(values) / cols, cols);
    if (values.empty()) return tensor;
    tensor.data = memory.emplace_back(device->allocate(tensor.bytes())).get();
    if (dtype == DType::float64) {
      device->upload(std::vector<double>(values.begin(), values.end()).data(), tensor);
    } else {
      upload_floats(*device, values, tensor);
    }
    return tensor;
  }

  Floats read(const Tensor& tensor) {
    Floats values(tensor.size());
    if (values.empty()) return values;
    if (tensor.dtype != DType::float64) return download_floats(*device, tensor, values), values;
    std::vector<double> wide(values.size());
    device->download(tensor, wide.data());
    return {wide.begin(), wide.end()};
  }

  std::vector<DType> dtypes() const {
    if (on_host) return {DType::float32, DType::bfloat16, DType::float64};
    return {DType::float32, DType::bfloat16};
  }

  // Rows of three, in parts of the given sizes.
  void check_reduce_scatter_and_all_gather(Group group, const std::vector<int>& members,
                                           const std::function<int(int)>& rows_of, DType dtype,
                                           bool in_place) {
    std::vector<int64_t> cuts{0};
    for (int member = 0; member < std::ssize(members); ++member)
      cuts.push_back(cuts.back() + rows_of(member));
    SCOPED_TRACE(fmt::format("{} {}, in place: {}", testing::PrintToString(cuts), name_of(dtype), in_place));
    const auto member = std::ranges::find(members, rank) - members.begin();
    const Range rows{cuts[member], cuts[member + 1]};
    const Floats sum = sum_of(members, cuts.back() * 3);
    const Floats part(sum.begin() + rows.begin * 3, sum.begin() + rows.end * 3);
    Floats expected = sum_of({rank}, std::ssize(sum));
    const Tensor whole = place(expected, dtype, 3);
    const Tensor own = in_place ? whole.row_slice(rows) : place(Floats(part.size()), dtype, 3);
    if (in_place) std::ranges::copy(part, expected.begin() + rows.begin * 3);

    // Each call's cuts are gone before its wait.
    Ticket ticket = transport.start_reduce_scatter(group, whole, own, std::vector(cuts));
    transport.wait(ticket);
    EXPECT_TRUE(read(own) == part);
    EXPECT_TRUE(read(whole) == expected);
    ticket = transport.start_all_gather(group, own, whole, std::vector(cuts));
    transport.wait(ticket);
    EXPECT_TRUE(read(whole) == sum);
  }
};

TEST_F(Exchanges, AllReduceSmallAndLargeTensors) {
  for (const DType dtype : dtypes()) {
    for (const int count : {0, 1, 1000, 32768 / size, 32768 / size + 1, 32768 * size + 1, 300'077 * size}) {
      const Tensor term = place(sum_of({rank}, count), dtype);
      const Tensor sum = place(Floats(count), dtype);
      transport.wait(transport.start_all_reduce(everyone, term, sum));
      EXPECT_TRUE(read(sum) == sum_of(ranks, count)) << count;
      EXPECT_TRUE(read(term) == sum_of({rank}, count)) << count;
    }
  }
}

TEST_F(Exchanges, ReduceScatterAndAllGatherEvenUnevenAndEmptyParts) {
  for (const DType dtype : dtypes()) {
    for (const bool in_place : {false, true}) {
      check_reduce_scatter_and_all_gather(everyone, ranks, [](int) { return 0; }, dtype, in_place);
      check_reduce_scatter_and_all_gather(everyone, ranks, [](int) { return 5; }, dtype, in_place);
      check_reduce_scatter_and_all_gather(everyone, ranks, [](int i) { return i * 7001; }, dtype, in_place);
      check_reduce_scatter_and_all_gather(
          everyone, ranks, [](int i) { return i == 0 ? 100'001 : i % 2; }, dtype, in_place);
    }
  }
}

// Across hosts, some of these groups are on one host, some on several, and some have a rank on each.
TEST_F(Exchanges, WorkInGroupsOfAnyRanksInAnyOrder) {
  for (const auto& key :
       std::vector<std::function<int(int)>>{[](int r) { return r; }, [](int r) { return r / 2; },
                                            [](int r) { return r % 2; }, [](int r) { return r / 3; }}) {
    std::vector<int> members(ranks.rbegin(), ranks.rend());
    std::erase_if(members, [&](int other) { return key(other) != key(rank); });
    check_reduce_scatter_and_all_gather(
        transport.join(members), members, [](int i) { return 20'000 + i; }, DType::float32, false);
  }
}

TEST_F(Exchanges, MayBePendingInHundredsAndWaitedForInAnyOrder) {
  const Group again = transport.join(ranks);
  std::vector<Tensor> sums(300);
  std::vector<Ticket> tickets(sums.size());
  for (int i = 0; i < std::ssize(sums); ++i) {
    sums[i] = place(sum_of({rank}, i % 49 == 0 ? 100'000 : i + 1, i));
    tickets[i] = transport.start_all_reduce(i % 3 == 0 ? again : everyone, sums[i], sums[i]);
  }
  for (size_t i = 0; i < tickets.size(); ++i)
    transport.wait(tickets[(7 * i + size_t{61} * rank) % tickets.size()]);
  for (int i = 0; i < std::ssize(sums); ++i)
    EXPECT_TRUE(read(sums[i]) == sum_of(ranks, sums[i].size(), i)) << i;
}

TEST_F(Exchanges, DoNotQueueBehindAnotherGroups) {
  if (mode() == "nccl") GTEST_SKIP() << "NCCL wants one order of exchanges on all ranks";
  const Group slow = transport.join(ranks);
  const Tensor bucket = place(sum_of({rank}, 50'000));
  const Tensor urgent = place(sum_of({rank}, 100));
  Ticket ticket = rank == 0 ? transport.start_all_reduce(slow, bucket, bucket) : Ticket::none;
  transport.wait(transport.start_all_reduce(everyone, urgent, urgent));
  EXPECT_TRUE(read(urgent) == sum_of(ranks, 100));
  if (rank != 0) ticket = transport.start_all_reduce(slow, bucket, bucket);
  transport.wait(ticket);
  EXPECT_TRUE(read(bucket) == sum_of(ranks, 50'000));
}

TEST_F(Exchanges, TransferDownAChain) {
  const Group chain = transport.join(ranks, Traffic::transfers);
  for (const DType dtype : dtypes()) {
    for (const int count : {0, 300'001, 0, 3}) {
      const Tensor tensor = place(sum_of({rank}, count), dtype);
      if (rank > 0) transport.wait(transport.start_receive(chain, rank - 1, tensor));
      if (rank + 1 < size) transport.wait(transport.start_send(chain, rank + 1, tensor));
      EXPECT_TRUE(read(tensor) == sum_of({0}, count)) << count;
    }
  }
}

// Two experts a member, and two choices a row. The last member has a token less, and its last row chooses
// nothing.
TEST_F(Exchanges, DispatchAndCombineRowsUnderAnyRouting) {
  constexpr int64_t kRows = 700, kCols = 5;
  const auto rows_of = [&](int member) { return member + 1 == size ? kRows - 1 : kRows; };
  for (const int64_t experts_in_use : {int64_t{2} * size, int64_t{1}}) {
    Floats choices(2 * kRows * size, -1);
    for (int64_t i = 0; i + 2 < std::ssize(choices); ++i)
      choices[i] = static_cast<float>(Random(0, "choices").bits(i) % experts_in_use);
    const auto needs = [&](int member, int64_t row) {
      const Range own = share(int64_t{2} * size, size, member);
      return own.contains(static_cast<int64_t>(choices[2 * row])) ||
             own.contains(static_cast<int64_t>(choices[2 * row + 1]));
    };
    for (const DType dtype : {DType::float32, DType::bfloat16}) {
      const Floats nothing(size * kRows * kCols);
      AllToAll exchange{false,
                        place(sum_of({rank}, rows_of(rank) * kCols), dtype, kCols),
                        place(nothing, dtype, kCols),
                        place(choices, DType::float32, 2),
                        int64_t{2} * size,
                        place(nothing, dtype, kCols)};
      transport.wait(transport.start_all_to_all(everyone, exchange));
      Floats got = read(exchange.table);
      Floats wanted;
      for (const int member : ranks) {
        const Floats tokens = sum_of({member}, kRows * kCols);
        wanted.insert(wanted.end(), tokens.begin(), tokens.end());
      }
      Floats terms = sum_of({rank}, std::ssize(got));
      for (int64_t i = 0; i < std::ssize(got); ++i) {
        if (!needs(rank, i / kCols)) got[i] = wanted[i] = terms[i] = 0;
      }
      EXPECT_TRUE(got == wanted) << experts_in_use;

      exchange.combines = true;
      exchange.table = place(terms, dtype, kCols);
      transport.wait(transport.start_all_to_all(everyone, exchange));
      Floats sums(rows_of(rank) * kCols);
      for (const int member : ranks) {
        const Floats theirs = sum_of({member}, std::ssize(got));
        for (int64_t i = 0; i < std::ssize(sums); ++i)
          sums[i] += needs(member, rank * kRows + i / kCols) ? theirs[rank * kRows * kCols + i] : 0;
      }
      EXPECT_TRUE(read(exchange.tokens) == sums) << experts_in_use;
    }
  }
}

TEST_F(Exchanges, RefuseCutsThatDoNotFit) {
  const Tensor whole = place(Floats(size));
  std::vector<int64_t> cuts(size + 1);
  EXPECT_THROW(transport.start_all_gather(everyone, whole.row_slice({}), whole, cuts), Error);
  std::iota(cuts.begin(), cuts.end(), 0);
  EXPECT_THROW(transport.start_reduce_scatter(everyone, whole, whole, cuts), Error);
}

class OverMpi : public Exchanges {};

// So the bits are the same on every member, on every run, and by every route.
TEST_F(OverMpi, TermsAreAddedInTheStatedOrder) {
  for (const int64_t count : {100, 100'003}) {
    const auto terms_of = [&](int member) {
      const Random random(member, "inexact");
      Floats terms(count);
      for (int64_t i = 0; i < count; ++i) terms[i] = random.normal(i);
      return terms;
    };
    std::vector<Floats> terms(size);
    std::ranges::transform(ranks, terms.begin(), terms_of);
    Floats expected(count);
    for (const int owner : ranks) {
      const Range part = share(count, size, owner);
      const int first = count == 100 ? 0 : owner + 1;
      for (int64_t i = part.begin; i < part.end; ++i) {
        for (const int step : ranks) expected[i] += terms[(first + step) % size][i];
      }
    }
    const Tensor sum = place(terms[rank]);
    transport.wait(transport.start_all_reduce(everyone, sum, sum));
    EXPECT_TRUE(read(sum) == expected) << count;
  }
}

// Rank 0 stays out of the transport until all the others have the sum.
TEST_F(OverMpi, AnExchangeAdvancesWhileItsRankDoesSomethingElse) {
  const Tensor sum = place(sum_of({rank}, 1'000'000));
  const Ticket ticket = transport.start_all_reduce(everyone, sum, sum);
  if (rank != 0) transport.wait(ticket);
  world().together([] {});
  transport.wait(ticket);
  EXPECT_TRUE(read(sum) == sum_of(ranks, sum.size()));
}

TEST_F(OverMpi, NoThreadWakesWhileNothingIsPending) {
  const auto wakings = [] {
    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
  };
  const Tensor sum = place({1});
  transport.wait(transport.start_all_reduce(everyone, sum, sum));
  const int64_t before = wakings();
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  EXPECT_LT(wakings() - before, 20);
}

TEST_F(OverMpi, AGroupHasAWindowIfItIsOnOneHostAndCanGetOne) {
  const bool is_open_mpi = mpi_library().starts_with("Open MPI");
  std::ifstream maps("/proc/self/maps");
  bool mapped = false;
  for (std::string line; std::getline(maps, line);)
    mapped = mapped || line.find(is_open_mpi ? "/osc_sm." : "/mpich_sh") != std::string::npos;
  const bool expected = mode() == "mpi" && world().ranks_on_host() == size;
  // MPICH's own memory has the same name.
  EXPECT_TRUE(mapped == expected || (mapped && !is_open_mpi));
}

TEST(World, NumbersRanksHostByHostFromTheLaunchersFirst) {
  EXPECT_EQ(world().launcher_rank(world().rank()), Launcher::find(true).rank);
  EXPECT_EQ(world().launcher_rank(0), 0);
  const std::vector<std::string> hosts = world().gather(host_name());
  for (int rank = 1; rank < std::ssize(hosts); ++rank) {
    const bool stays = hosts[rank] == hosts[rank - 1];
    EXPECT_EQ(world().share_a_host(rank, rank - 1), stays);
    EXPECT_TRUE(stays || std::count(hosts.begin(), hosts.begin() + rank, hosts[rank]) == 0) << rank;
  }
}

TEST(World, TellsEveryRankOfTheFirstFailure) {
  const std::vector<std::string> hosts = world().gather(host_name());
  const std::string second_host = world().broadcast(hosts.empty() ? "" : hosts[1]);
  try {
    world().together([] {
      if (world().rank() == 1) throw InputError("the first");
      if (world().rank() > 1) throw Error("a later one");
    });
    ADD_FAILURE() << "rank " << world().rank() << " went on";
  } catch (const JobError& failure) {
    EXPECT_EQ(failure.exit_status(), 2);
    EXPECT_EQ(failure.what(), "the first (rank 1 on " + second_host + ")");
  }
}

}  // namespace
}  // namespace kerf

int main(int argc, char** argv) {
  kerf::set_nccl_variables();
  testing::InitGoogleTest(&argc, argv);
  kerf::mode() = argc > 1 ? argv[1] : "mpi";
  if (kerf::mode() == "staged" || kerf::mode() == "nccl") GTEST_FLAG_SET(filter, "Exchanges.*");
  return RUN_ALL_TESTS();
}

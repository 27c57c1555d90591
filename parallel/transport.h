#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/error.h"
#include "core/tensor.h"

namespace kerf {

// A set of ranks that exchange tensors.
enum class Group : int32_t {};

// What a group is for. Any can carry any exchange, but NCCL sets aside SMs and memory by this.
enum class Traffic : uint8_t {
  collectives,
  transfers,  // mostly between neighbours, the first and the last included
  scalars,    // all-reduces of a few numbers
};

// Names a started exchange until it is waited for.
enum class Ticket : uint64_t { none = 0 };

// The all-to-all of expert parallelism, between a member's tokens and a table that has as many rows for each
// member's. A member *needs* the rows that choose one of its share of the experts.
//
// A dispatch fills each member's table with the rows that it needs. A combine sets each token to the sum of
// its row in the tables of those members; the rows that a member does not need must be zeros, and its table
// is used up. A transport whose host cannot see the choices moves every row.
struct AllToAll {
  bool combines = false;
  Tensor tokens;  // it may lack the last rows, which then choose nothing
  Tensor table;
  Tensor choices;  // float32, with a row for each of the table's, and the same on all members; -1 is none
  int64_t experts = 0;
  Tensor staging;  // like the table, for a transport between hosts

  Range rows_of(int member, int members) const { return share(table.rows, members, member); }
  // Where a member's tokens lie in the table.
  Range own_rows(int member, int members) const {
    return Range{0, tokens.rows}.shifted(rows_of(member, members).begin);
  }

  std::vector<int64_t> cuts(int members) const {
    std::vector<int64_t> all(members + 1);
    for (int member = 0; member < members; ++member) all[member + 1] = rows_of(member, members).end;
    return all;
  }
};

// Moves contiguous tensors between ranks. Every exchange is a start and a wait. In between it advances by
// itself, so its memory must stay allocated and be left alone. A group's members start their collectives
// in one order, and two ranks their transfers: there are no tags. Tensors may have no rows.
// Over NCCL, exchanges in different groups must also be started in one order on all ranks.
class Transport {
 public:
  virtual ~Transport() = default;

  // Every member calls this with the same ranks. Two ranks join the groups that they share in the same order.
  virtual Group join(const std::vector<int>& ranks, Traffic traffic = Traffic::collectives) = 0;

  // Every member gets the same bits, and gets them again on a rerun. `in` may be `out`.
  virtual Ticket start_all_reduce(Group group, const Tensor& in, const Tensor& out) = 0;
  // In the next two, member i's part of `whole` is rows cuts[i] to cuts[i + 1], and `own` is this member's:
  // its very place in `whole`, or separate memory. Parts may be uneven or empty. `cuts` is read only during
  // the call.
  //
  // `own` gets its part of the sum, with the same bits on a rerun. Nothing else changes.
  virtual Ticket start_reduce_scatter(Group group, const Tensor& whole, const Tensor& own,
                                      std::span<const int64_t> cuts) = 0;
  // `whole` gets every member's `own`.
  virtual Ticket start_all_gather(Group group, const Tensor& own, const Tensor& whole,
                                  std::span<const int64_t> cuts) = 0;
  // A combine has the same bits on a rerun.
  virtual Ticket start_all_to_all(Group group, const AllToAll& exchange) = 0;

  // `peer` is a position in the group.
  virtual Ticket start_send(Group group, int peer, const Tensor& tensor) = 0;
  virtual Ticket start_receive(Group group, int peer, const Tensor& tensor) = 0;

  // Work issued after this call sees the exchange finished. Ticket::none, or one already waited for, is fine.
  virtual void wait(Ticket ticket) = 0;
  // Lets started exchanges advance, without blocking.
  virtual void poll() = 0;
};

// For transports: checks a reduce-scatter's or an all-gather's arguments, and gives `member`'s rows.
inline Range checked_part(const Tensor& whole, const Tensor& own, std::span<const int64_t> cuts, int member,
                          int members) {
  ensure(std::ssize(cuts) == members + 1 && cuts.front() == 0 && cuts.back() == whole.rows &&
             std::ranges::is_sorted(cuts),
         "{} cuts do not part {} rows among {} ranks", cuts.size(), whole.rows, members);
  const Range rows{cuts[member], cuts[member + 1]};
  ensure(whole.contiguous() && own.contiguous() && own.size() == rows.size() * whole.cols &&
             (own.dtype == whole.dtype || own.size() == 0),
         "a tensor of {} by {} is not {} contiguous rows of {}", own.rows, own.cols, rows.size(), whole.cols);
  return rows;
}

}  // namespace kerf

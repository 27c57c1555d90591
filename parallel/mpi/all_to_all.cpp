#include "parallel/mpi/all_to_all.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace kerf {
namespace {

constexpr int kAllToAllTag = 100;  // beyond the ring's

// Counted from the first of one member's.
using RowList = std::vector<int64_t>;

RowList rows_needed(const AllToAll& exchange, int members, int owner, int user) {
  const Range experts = share(exchange.experts, members, user);
  const Tensor choices = exchange.choices.row_slice(exchange.rows_of(owner, members));
  const auto is_the_users = [&](float expert) { return experts.contains(static_cast<int64_t>(expert)); };
  RowList rows;
  for (int64_t row = 0; row < choices.rows; ++row) {
    if (std::any_of(choices.row(row), choices.row(row) + choices.cols, is_the_users)) rows.push_back(row);
  }
  return rows;
}

Tensor one_row(const Tensor& matrix, int64_t row) {
  return matrix.row_slice({row, row + 1});
}

void move_rows(const Tensor& from, const Tensor& to) {
  if (from.size() > 0) std::memmove(to.data, from.data, from.bytes());
}

}  // namespace

// Rows are packed and unpacked in place in the table, and between the tokens and the staging.
std::function<void()> post_all_to_all(const AllToAll& exchange, MPI_Comm group, Membership place,
                                      Messages& messages, Unfinished& unfinished) {
  const auto [own, members] = place;
  ensure(exchange.staging.bytes() == exchange.table.bytes() && exchange.tokens.contiguous(),
         "an all-to-all lacks its staging");
  const auto part_of = [members](const Tensor& table, int member) {
    return table.row_slice(share(table.rows, members, member));
  };
  const Tensor own_place = exchange.table.row_slice(exchange.own_rows(own, members));
  exchange.combines ? move_rows(own_place, exchange.tokens) : move_rows(exchange.tokens, own_place);

  std::vector<RowList> arriving(members);
  for (int step = 1; step < members; ++step) {
    const int peer = place.after(step);
    RowList leaving = rows_needed(exchange, members, own, peer);
    arriving[peer] = rows_needed(exchange, members, peer, own);
    Tensor source = exchange.tokens;
    Tensor sent = part_of(exchange.staging, peer);
    Tensor received = part_of(exchange.table, peer);
    if (exchange.combines) {
      std::swap(leaving, arriving[peer]);
      std::swap(sent, received);
      source = sent;
    }
    messages.receive({group, peer, kAllToAllTag}, received.data,
                     received.row_slice({0, std::ssize(arriving[peer])}).bytes(), unfinished);
    for (int64_t index = 0; index < std::ssize(leaving); ++index)
      move_rows(one_row(source, leaving[index]), one_row(sent, index));
    messages.send({group, peer, kAllToAllTag}, sent.data, sent.row_slice({0, std::ssize(leaving)}).bytes(),
                  unfinished);
  }

  return [exchange, part_of, arriving = std::move(arriving)] {
    const Collective adder{.dtype = exchange.table.dtype};
    for (int peer = 0; peer < std::ssize(arriving); ++peer) {
      const Tensor received = part_of(exchange.combines ? exchange.staging : exchange.table, peer);
      for (int64_t index = std::ssize(arriving[peer]) - 1; index >= 0; --index) {
        const Tensor from = one_row(received, index);
        const Tensor to = one_row(exchange.combines ? exchange.tokens : received, arriving[peer][index]);
        exchange.combines ? adder.add(to.data, to.data, from.data, to.bytes()) : move_rows(from, to);
      }
    }
  };
}

}  // namespace kerf

#include "worker/observe/accountant.h"

#include <algorithm>
#include <array>

namespace kerf {

Accountant::Accountant(Device& device, Transport& transport, Pulse& pulse, Tracer* tracer)
    : clock_(device.make_clock()),
      transport_(transport),
      pulse_(pulse),
      tracer_(tracer),
      ready_signals_(device.allocate(2 * size_of(DType::float32))) {}

void Accountant::begin_step() {
  clock_->mark();
  activities_.push_back(Activity::compute);
}

void Accountant::switch_to(Activity activity) {
  if (activities_.empty()) return;
  clock_->mark();
  activities_.push_back(activity);
}

proto::Account Accountant::take_account() {
  std::array<double, 4> seconds{};
  const std::vector<double> intervals = clock_->take_intervals();
  for (size_t i = 0; i < intervals.size(); ++i)
    seconds.at(static_cast<size_t>(activities_[i])) += intervals[i];
  activities_.clear();
  proto::Account account;
  account.set_compute(seconds[static_cast<size_t>(Activity::compute)]);
  account.set_communication(seconds[static_cast<size_t>(Activity::communication)]);
  account.set_bubble(seconds[static_cast<size_t>(Activity::bubble)]);
  account.set_data(seconds[static_cast<size_t>(Activity::data)]);
  return account;
}

Group Accountant::join(const std::vector<int>& ranks, Traffic traffic) {
  const Pulse::Wait wait(pulse_, "the opening of a group");
  const Group group = transport_.join(ranks, traffic);
  if (ranks.size() == 1) lone_groups_.push_back(group);
  return group;
}

template <class Start>
Ticket Accountant::book(const char* exchange, Group group, const Start& start) {
  if (std::ranges::count(lone_groups_, group) > 0) return start();
  const Activity activity =
      std::ranges::count(idle_groups_, group) > 0 ? Activity::bubble : Activity::communication;
  switch_to(Activity::communication);  // copying in, which no peer's lateness explains
  const Pulse::Wait wait(pulse_, exchange);
  const Tracer::Span span(tracer_, Tracer::Category::start, exchange);
  const Ticket ticket = start();
  switch_to(Activity::compute);
  if (ticket != Ticket::none) pending_[ticket] = {exchange, activity};
  return ticket;
}

Ticket Accountant::start_all_reduce(Group group, const Tensor& in, const Tensor& out) {
  return book("an all-reduce", group, [&] { return transport_.start_all_reduce(group, in, out); });
}

Ticket Accountant::start_reduce_scatter(Group group, const Tensor& whole, const Tensor& own,
                                        std::span<const int64_t> cuts) {
  return book("a reduce-scatter", group,
              [&] { return transport_.start_reduce_scatter(group, whole, own, cuts); });
}

Ticket Accountant::start_all_gather(Group group, const Tensor& own, const Tensor& whole,
                                    std::span<const int64_t> cuts) {
  return book("an all-gather", group, [&] { return transport_.start_all_gather(group, own, whole, cuts); });
}

Ticket Accountant::start_all_to_all(Group group, const AllToAll& exchange) {
  return book("an all-to-all", group, [&] { return transport_.start_all_to_all(group, exchange); });
}

template <class Start>
Ticket Accountant::book_transfer(const char* exchange, Group group, const Tensor& tensor, int64_t word,
                                 const Start& start) {
  if (tensor.rows == 0) return Ticket::none;  // as it is at the other end
  Ticket ready_signal = Ticket::none;
  const Ticket ticket = book(exchange, group, [&] {
    ready_signal =
        start(Tensor::dense(ready_signals_.get(), DType::float32, 2, 1).row_slice({word, word + 1}));
    return start(tensor);
  });
  pending_[ticket].ready_signal = ready_signal;
  return ticket;
}

Ticket Accountant::start_send(Group group, int peer, const Tensor& tensor) {
  return book_transfer("a send", group, tensor, 0,
                       [&](const Tensor& part) { return transport_.start_send(group, peer, part); });
}

Ticket Accountant::start_receive(Group group, int peer, const Tensor& tensor) {
  return book_transfer("a receive", group, tensor, 1,
                       [&](const Tensor& part) { return transport_.start_receive(group, peer, part); });
}

void Accountant::wait(Ticket ticket) {
  const auto pending = pending_.extract(ticket);
  if (!pending) return transport_.wait(ticket);
  const Pulse::Wait wait(pulse_, pending.mapped().exchange);
  const Tracer::Span span(tracer_, Tracer::Category::wait, pending.mapped().exchange);
  if (pending.mapped().ready_signal != Ticket::none) {
    switch_to(Activity::bubble);
    transport_.wait(pending.mapped().ready_signal);
  }
  switch_to(pending.mapped().activity);
  transport_.wait(ticket);
  switch_to(Activity::compute);
}

}  // namespace kerf

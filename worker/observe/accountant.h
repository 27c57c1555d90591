#pragma once

#include <map>
#include <memory>
#include <vector>

#include "parallel/pulse.h"
#include "parallel/transport.h"
#include "proto/report.pb.h"
#include "worker/backend/device.h"
#include "worker/observe/tracer.h"

namespace kerf {

enum class Activity : uint8_t { compute, communication, bubble, data };

// Splits a rank's time by what its device was doing. It is a transport that passes everything on, and books
// the time that the device spends in or behind each start and wait; the rest is computing. It also tells the
// rank's pulse, and its tracer if there is one, what each wait is for.
class Accountant final : public Transport {
 public:
  Accountant(Device& device, Transport& transport, Pulse& pulse, Tracer* tracer);

  // Waiting for a collective is communication, but for those of a group named here.
  void count_as_bubble(Group group) { idle_groups_.push_back(group); }

  void begin_step();
  void switch_to(Activity activity);
  void end_step() { clock_->mark(); }
  // Only once the device has finished the step.
  proto::Account take_account();

  Group join(const std::vector<int>& ranks, Traffic traffic) override;
  Ticket start_all_reduce(Group group, const Tensor& in, const Tensor& out) override;
  Ticket start_reduce_scatter(Group group, const Tensor& whole, const Tensor& own,
                              std::span<const int64_t> cuts) override;
  Ticket start_all_gather(Group group, const Tensor& own, const Tensor& whole,
                          std::span<const int64_t> cuts) override;
  Ticket start_all_to_all(Group group, const AllToAll& exchange) override;
  Ticket start_send(Group group, int peer, const Tensor& tensor) override;
  Ticket start_receive(Group group, int peer, const Tensor& tensor) override;
  void wait(Ticket ticket) override;
  void poll() override { transport_.poll(); }

 private:
  struct Pending {
    const char* exchange = "an exchange";
    Activity activity = Activity::communication;
    // A word that goes just ahead of each transfer. Until it arrives the sender is busy, and after that the
    // link is.
    Ticket ready_signal = Ticket::none;
  };

  template <class Start>
  Ticket book(const char* exchange, Group group, const Start& start);
  template <class Start>
  Ticket book_transfer(const char* exchange, Group group, const Tensor& tensor, int64_t word,
                       const Start& start);

  std::unique_ptr<DeviceClock> clock_;
  Transport& transport_;
  Pulse& pulse_;
  Tracer* tracer_;
  std::vector<Group> idle_groups_;
  std::vector<Group> lone_groups_;
  std::vector<Activity> activities_;  // after each mark; none outside a step
  std::map<Ticket, Pending> pending_;
  DeviceMemory ready_signals_;  // a word to send, and one to receive
};

}  // namespace kerf

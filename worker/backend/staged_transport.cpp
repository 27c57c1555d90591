#include "worker/backend/staged_transport.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "worker/backend/floats.h"

namespace kerf {
namespace {

class StagedTransport final : public Transport {
 public:
  StagedTransport(Device& device, Transport& host, int rank) : device_(device), host_(host), rank_(rank) {}

  Group join(const std::vector<int>& ranks, Traffic traffic) override {
    const Group group = host_.join(ranks, traffic);
    places_[group] = {static_cast<int>(std::ranges::find(ranks, rank_) - ranks.begin()),
                      static_cast<int>(ranks.size())};
    return group;
  }

  Ticket start_all_reduce(Group group, const Tensor& in, const Tensor& out) override {
    if (in.data == out.data && places_.at(group).members == 1) return Ticket::none;
    Exchange& exchange = stage(in, reduction_dtype(in));
    download(in, exchange.staged);
    return track(exchange, host_.start_all_reduce(group, exchange.staged, exchange.staged), exchange.staged,
                 out);
  }

  Ticket start_reduce_scatter(Group group, const Tensor& whole, const Tensor& own,
                              std::span<const int64_t> cuts) override {
    const auto [member, members] = places_.at(group);
    const Range rows = checked_part(whole, own, cuts, member, members);
    if (own.data == whole.data && members == 1) return Ticket::none;
    Exchange& exchange = stage(whole, reduction_dtype(whole));
    const Tensor part = exchange.staged.row_slice(rows);
    download(whole, exchange.staged);
    return track(exchange, host_.start_reduce_scatter(group, exchange.staged, part, cuts), part, own);
  }

  Ticket start_all_gather(Group group, const Tensor& own, const Tensor& whole,
                          std::span<const int64_t> cuts) override {
    const auto [member, members] = places_.at(group);
    const Range rows = checked_part(whole, own, cuts, member, members);
    if (own.data == whole.data && members == 1) return Ticket::none;
    Exchange& exchange = stage(whole, whole.dtype);
    const Tensor part = exchange.staged.row_slice(rows);
    download(own, part);
    return track(exchange, host_.start_all_gather(group, part, exchange.staged, cuts), exchange.staged,
                 whole);
  }

  // Every row moves, as over NCCL.
  Ticket start_all_to_all(Group group, const AllToAll& all) override {
    const auto [member, members] = places_.at(group);
    Exchange& exchange = stage(all.table, all.combines ? reduction_dtype(all.table) : all.table.dtype);
    const Tensor part = exchange.staged.row_slice(all.rows_of(member, members));
    const Tensor present = exchange.staged.row_slice(all.own_rows(member, members));
    if (all.combines) {
      download(all.table, exchange.staged);
      return track(exchange, host_.start_reduce_scatter(group, exchange.staged, part, all.cuts(members)),
                   present, all.tokens);
    }
    download(all.tokens, present);
    return track(exchange, host_.start_all_gather(group, part, exchange.staged, all.cuts(members)),
                 exchange.staged, all.table);
  }

  Ticket start_send(Group group, int peer, const Tensor& tensor) override {
    Exchange& exchange = stage(tensor, tensor.dtype);
    download(tensor, exchange.staged);
    return track(exchange, host_.start_send(group, peer, exchange.staged), {}, {});
  }

  Ticket start_receive(Group group, int peer, const Tensor& tensor) override {
    Exchange& exchange = stage(tensor, tensor.dtype);
    return track(exchange, host_.start_receive(group, peer, exchange.staged), exchange.staged, tensor);
  }

  void wait(Ticket ticket) override {
    auto entry = exchanges_.extract(ticket);
    if (entry.empty()) return;
    Exchange& exchange = entry.mapped();
    host_.wait(exchange.on_host);
    upload(exchange.staged_result, exchange.result);
    const size_t size = exchange.memory.size();
    spare_.emplace(size, std::move(exchange.memory));
  }

  void poll() override { host_.poll(); }

 private:
  struct Place {
    int member = 0;
    int members = 1;
  };
  struct Exchange {
    Ticket ticket = Ticket::none;
    Ticket on_host = Ticket::none;
    std::vector<std::byte> memory;
    Tensor staged;         // all of `memory`
    Tensor staged_result;  // the part of it that goes to `result`
    Tensor result;         // on the device
  };

  // bf16 is widened, so that a reduction is rounded once.
  static DType reduction_dtype(const Tensor& tensor) {
    return tensor.dtype == DType::bfloat16 ? DType::float32 : tensor.dtype;
  }
  static std::span<float> floats_of(const Tensor& staged) {
    return {staged.row(0), static_cast<size_t>(staged.size())};
  }

  // Takes the smallest spare memory that will do, or else grows the largest.
  Exchange& stage(const Tensor& shape, DType dtype) {
    const auto ticket = static_cast<Ticket>(++issued_);
    Exchange& exchange = exchanges_[ticket];
    exchange.ticket = ticket;
    const auto bytes = static_cast<size_t>(shape.size() * size_of(dtype));
    if (!spare_.empty()) {
      const auto fitting = spare_.lower_bound(std::min(bytes, spare_.rbegin()->first));
      exchange.memory = std::move(spare_.extract(fitting).mapped());
    }
    if (exchange.memory.size() < bytes) exchange.memory = std::vector<std::byte>(bytes);
    exchange.staged = Tensor::dense(exchange.memory.data(), dtype, shape.rows, shape.cols);
    return exchange;
  }

  static Ticket track(Exchange& exchange, Ticket on_host, const Tensor& staged_result, const Tensor& result) {
    exchange.on_host = on_host;
    exchange.staged_result = staged_result;
    exchange.result = result;
    return exchange.ticket;
  }

  void download(const Tensor& from, const Tensor& staged) {
    if (from.size() == 0) return;
    if (from.dtype == staged.dtype) return device_.download(from, staged.data);
    download_floats(device_, from, floats_of(staged));
  }

  void upload(const Tensor& staged, const Tensor& to) {
    if (to.size() == 0) return;
    if (to.dtype == staged.dtype) return device_.upload(staged.data, to);
    upload_floats(device_, floats_of(staged), to);
  }

  Device& device_;
  Transport& host_;
  int rank_;
  std::unordered_map<Group, Place> places_;
  std::unordered_map<Ticket, Exchange> exchanges_;
  std::multimap<size_t, std::vector<std::byte>> spare_;  // by size
  uint64_t issued_ = 0;
};

}  // namespace

std::unique_ptr<Transport> make_staged_transport(Device& device, Transport& host, int rank) {
  return std::make_unique<StagedTransport>(device, host, rank);
}

}  // namespace kerf

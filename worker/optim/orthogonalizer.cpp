#include "worker/optim/orthogonalizer.h"

#include <cmath>
#include <map>
#include <ranges>

#include "worker/backend/floats.h"

namespace kerf {

Orthogonalizer::Orthogonalizer(std::vector<MuonRounds> plans, Device& device, Transport& transport,
                               const Groups& groups, const ParameterStore& store, DType compute, bool on_gpu)
    : plans_(std::move(plans)),
      device_(device),
      transport_(transport),
      groups_(groups),
      store_(store),
      compute_(compute) {
  int64_t whole_bytes = 0;
  int64_t scratch_bytes = 0;
  for (const MuonRounds& plan : plans_) {
    for (const MuonMatrix& matrix : std::views::join(plan.rounds)) {
      if (matrix.parts.empty()) continue;
      const auto [rows, cols] = matrix.own.piece.tensor.whole();
      int64_t staged = 0;
      for (const MuonMatrix::Part& part : matrix.parts) staged += part.is_first ? part.slice.size() : 0;
      whole_bytes = std::max(whole_bytes, rows.size() * cols.size() * size_of(DType::float32));
      scratch_bytes = std::max({scratch_bytes, staged * size_of(DType::float32),
                                NewtonSchulz::scratch_bytes(rows.size(), cols.size(), compute, on_gpu)});
    }
  }
  whole_ = device.allocate(whole_bytes);
  scratch_ = device.allocate(scratch_bytes);
}

std::vector<Tensor> Orthogonalizer::places_of(const MuonMatrix& matrix) const {
  std::map<Slice, Tensor> known;
  if (!matrix.own.piece.slice.empty()) known[matrix.own.piece.slice] = own_part(matrix);
  std::vector<Tensor> places;
  places.reserve(matrix.parts.size());
  for (std::byte* next = scratch_.get(); const MuonMatrix::Part& part : matrix.parts) {
    const auto [place, is_new] = known.try_emplace(
        part.slice, Tensor::dense(next, DType::float32, part.slice.rows.size(), part.slice.cols.size()));
    if (is_new) next += place->second.bytes();
    places.push_back(place->second);
  }
  return places;
}

void Orthogonalizer::wait_for(const std::vector<Ticket>& tickets) const {
  for (const Ticket ticket : tickets) transport_.wait(ticket);
}

// All members go by matrix and then by member, so this finishes even if each transfer blocks.
void Orthogonalizer::exchange(const MuonRounds& plan, const Round& round, bool gathers) const {
  const Group team = groups_.muon_team(plan.is_spread);
  std::vector<Ticket> tickets;
  const auto transfer = [&](bool sends, int peer, const Tensor& part) {
    tickets.push_back(sends ? transport_.start_send(team, peer, part)
                            : transport_.start_receive(team, peer, part));
  };
  for (const MuonMatrix& matrix : round) {
    if (matrix.team != plan.team) continue;
    if (matrix.member != plan.member) {
      if (!matrix.own.piece.slice.empty() && (matrix.is_first || !gathers))
        transfer(gathers, matrix.member, own_part(matrix));
      continue;
    }
    const std::vector<Tensor> places = places_of(matrix);
    for (size_t index = 0; index < places.size(); ++index) {
      const MuonMatrix::Part& part = matrix.parts[index];
      if (part.member != plan.member && (part.is_first || !gathers))
        transfer(!gathers, part.member, places[index]);
    }
  }
  wait_for(tickets);
}

void Orthogonalizer::orthogonalize(const MuonMatrix& matrix) const {
  const auto [rows, cols] = matrix.own.piece.tensor.whole();
  const Tensor whole = Tensor::dense(whole_.get(), DType::float32, rows.size(), cols.size());
  const std::vector<Tensor> places = places_of(matrix);
  const auto for_each_slice = [&](const auto& body) {
    for (size_t index = 0; index < places.size(); ++index) {
      const auto& [member, slice, is_first] = matrix.parts[index];
      if (is_first) body(places[index], whole.row_slice(slice.rows).col_slice(slice.cols));
    }
  };
  for_each_slice([&](const Tensor& part, const Tensor& in_whole) { add_on(device_, {}, 1, part, in_whole); });
  device_.orthogonalize({whole, scratch_.get(), compute_});
  // This gives it about the root mean square of AdamW's update, so that both take one learning rate.
  const auto scale = static_cast<float>(0.2 * std::sqrt(std::max(rows.size(), cols.size())));
  for_each_slice(
      [&](const Tensor& part, const Tensor& in_whole) { add_on(device_, {}, scale, in_whole, part); });
}

// Each is an all-gather in which one team has all the rows.
std::vector<Ticket> Orthogonalizer::start_broadcasts(const MuonRounds& plan, const Round& round) const {
  std::vector<Ticket> tickets;
  for (const MuonMatrix& matrix : round) {
    if (plan.teams == 1 || matrix.own.piece.slice.empty()) continue;
    const Tensor part = own_part(matrix);
    std::vector<int64_t> cuts(plan.teams + 1, part.rows);
    std::fill_n(cuts.begin(), matrix.team + 1, 0);
    const Tensor given = part.row_slice({cuts[plan.team], cuts[plan.team + 1]});
    tickets.push_back(transport_.start_all_gather(groups_.along(axis_for(plan.is_spread, Axis::replicate)),
                                                  given, part, cuts));
  }
  return tickets;
}

void Orthogonalizer::run() const {
  std::vector<Ticket> broadcasts;  // they run behind the next round's work
  for (const MuonRounds& plan : plans_) {
    for (const Round& round : plan.rounds) {
      exchange(plan, round, /*gathers=*/true);
      for (const MuonMatrix& matrix : round) {
        if (!matrix.parts.empty()) orthogonalize(matrix);
      }
      exchange(plan, round, /*gathers=*/false);
      wait_for(std::exchange(broadcasts, start_broadcasts(plan, round)));
    }
  }
  wait_for(broadcasts);
}

}  // namespace kerf

#pragma once

#include <vector>

#include "model/state/muon_rounds.h"
#include "worker/runtime/groups.h"
#include "worker/state/parameter_store.h"

namespace kerf {

// Replaces Muon's directions, which lie in place of the gradients, by their orthogonalized and scaled ones.
// In each round a rank gathers its matrix from its team, iterates, and sends each member its part, which the
// members pass on to the other teams. All ranks of a stage call `run` together.
class Orthogonalizer {
 public:
  Orthogonalizer(std::vector<MuonRounds> plans, Device& device, Transport& transport, const Groups& groups,
                 const ParameterStore& store, DType compute, bool on_gpu);

  void run() const;

 private:
  using Round = std::vector<MuonMatrix>;

  Tensor own_part(const MuonMatrix& matrix) const { return store_.part(store_.all_gradients(), matrix.own); }
  // Where each part lies on the rank that has the matrix: in its gradients if it is its own, else in the
  // scratch.
  std::vector<Tensor> places_of(const MuonMatrix& matrix) const;
  void exchange(const MuonRounds& plan, const Round& round, bool gathers) const;
  void orthogonalize(const MuonMatrix& matrix) const;
  std::vector<Ticket> start_broadcasts(const MuonRounds& plan, const Round& round) const;
  void wait_for(const std::vector<Ticket>& tickets) const;

  std::vector<MuonRounds> plans_;
  Device& device_;
  Transport& transport_;
  const Groups& groups_;
  const ParameterStore& store_;
  DType compute_;
  DeviceMemory whole_;
  DeviceMemory scratch_;
};

}  // namespace kerf

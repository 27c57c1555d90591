#pragma once

#include <vector>

#include "model/state/ownership.h"
#include "model/state/state_layout.h"

// Muon needs each matrix whole, and does its work once. A *team* is the ranks that have one copy of a stage's
// optimizer state between them: its tensor ranks, times the copies that ZeRO-1 or FSDP cuts it over. The
// stage's matrices are dealt, largest first, to all ranks of all its teams; a round has at most one for each.
// Spread experts have teams and rounds of their own.
namespace kerf {

// The rank's team, by member.
std::vector<int> muon_team(const Partition& partition, Coordinate at, bool is_spread = false);

// The rank's turn, among its stage's, in the dealing.
int muon_place(const Partition& partition, Coordinate at, bool is_spread = false);

// The pieces of Muon's matrices, of one of the two kinds.
std::vector<Holding> muon_pieces(const StateLayout& layout, bool is_spread);

struct MuonMatrix {
  // What a member updates of the matrix. Of those that have the same slice, the first sends it.
  struct Part {
    int member = 0;
    Slice slice;
    bool is_first = true;
  };

  // Who orthogonalizes it. Teams are numbered along Axis::replicate.
  int team = 0;
  int member = 0;
  Holding own;  // what this rank updates of it, which may be nothing
  bool is_first = true;
  std::vector<Part> parts;  // on the rank that orthogonalizes it; none is empty
};

struct MuonRounds {
  bool is_spread = false;
  int teams = 1;
  int team = 0;  // this rank's place
  int member = 0;
  std::vector<std::vector<MuonMatrix>> rounds;
};

MuonRounds find_muon_rounds(const ModelSpec& model, const Partition& partition, Coordinate at,
                            bool is_spread = false);

}  // namespace kerf

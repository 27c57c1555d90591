#pragma once

#include <optional>
#include <string>

namespace kerf {

// What started this process, by its environment.
struct Launcher {
  enum class Kind : uint8_t { none, open_mpi, hydra, srun, torchrun, other };

  Kind kind = Kind::none;
  int rank = 0;
  std::optional<int> ranks;  // if it says
  bool has_pmix = false;     // the two ways in which an MPI learns of its other ranks
  bool has_pmi = false;

  // Whatever runs within a Slurm step has a task's environment. That counts for a task itself, and with
  // `counts_children` for what a task has started, unless that task is a user's shell.
  static Launcher find(bool counts_children);

  std::string name() const;
  bool has_several() const { return ranks.value_or(1) > 1; }
  // Without it, the job is this process alone.
  bool needs_mpi() const;

  // Whether the MPI that kerf is linked with is sure to see each of these ranks alone.
  bool is_foreign() const;
  // The message for that.
  std::string describe_mismatch() const;
};

// For a job that was started with no launcher, in an allocation of several tasks.
std::optional<std::string> idle_tasks_note();

// As in "Open MPI v5.0.8". MPI need not have started.
std::string mpi_library();

}  // namespace kerf

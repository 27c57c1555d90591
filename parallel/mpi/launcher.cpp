#include "parallel/mpi/launcher.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <mpi.h>
#include <unistd.h>

#include <cstdlib>
#include <sstream>

namespace kerf {
namespace {

bool is_in_environment(const char* name) {
  return std::getenv(name) != nullptr;
}

std::optional<int> number_in_environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? std::nullopt : std::optional(static_cast<int>(std::strtol(value, nullptr, 10)));
}

// The tasks of a step that was started from such a shell have its variables, but no terminal.
bool is_in_users_shell() {
  const int terminal = is_in_environment("SLURM_PTY_PORT") ? ::open("/dev/tty", O_RDONLY | O_CLOEXEC) : -1;
  return terminal >= 0 && ::close(terminal) == 0;
}

#ifdef OPEN_MPI
constexpr bool kIsOpenMpi = true;
constexpr bool kMayHavePmi = OMPI_MAJOR_VERSION < 5;  // Slurm's, if it was built with that
#else
constexpr bool kIsOpenMpi = false;
constexpr bool kMayHavePmi = true;
#endif

}  // namespace

// An mpirun comes first, since its daemons may be Slurm's tasks.
Launcher Launcher::find(bool counts_children) {
  const auto described = [](Kind kind, const char* rank, const char* ranks) {
    return Launcher{kind, number_in_environment(rank).value_or(0), number_in_environment(ranks),
                    is_in_environment("PMIX_RANK"), is_in_environment("PMI_RANK")};
  };
  if (is_in_environment("OMPI_COMM_WORLD_SIZE"))
    return described(Kind::open_mpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE");
  if (is_in_environment("MPI_LOCALNRANKS")) return described(Kind::hydra, "PMI_RANK", "PMI_SIZE");
  if (is_in_environment("TORCHELASTIC_RUN_ID")) return described(Kind::torchrun, "RANK", "WORLD_SIZE");
  if (is_in_environment("SLURM_STEP_NUM_TASKS")) {
    const bool is_task = number_in_environment("SLURM_TASK_PID") == ::getpid();
    const bool counts = is_task || (counts_children && !is_in_users_shell());
    return counts ? described(Kind::srun, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS") : Launcher();
  }
  if (is_in_environment("PMIX_RANK")) return described(Kind::other, "PMIX_RANK", "PMI_SIZE");
  if (is_in_environment("PMI_SIZE")) return described(Kind::other, "PMI_RANK", "PMI_SIZE");
  const bool is_torchs = counts_children && is_in_environment("MASTER_ADDR") && is_in_environment("RANK");
  return is_torchs ? described(Kind::torchrun, "RANK", "WORLD_SIZE") : Launcher();
}

std::string Launcher::name() const {
  switch (kind) {
    case Kind::open_mpi: return "Open MPI's mpirun";
    case Kind::hydra: return "MPICH's mpiexec";
    case Kind::torchrun: return "torchrun, or whatever set WORLD_SIZE,";
    case Kind::srun: return has_pmix ? "srun --mpi=pmix" : (has_pmi ? "srun --mpi=pmi2" : "srun --mpi=none");
    default: return has_pmix ? "a PMIx launcher" : "a PMI launcher";
  }
}

bool Launcher::needs_mpi() const {
  return kind != Kind::none && (ranks != 1 || (kind == Kind::open_mpi && kIsOpenMpi));
}

bool Launcher::is_foreign() const {
  if (!has_several() || (has_pmix && kind != Kind::torchrun)) return false;
  return !has_pmi || !kMayHavePmi || kind == Kind::torchrun || (kIsOpenMpi && kind != Kind::srun);
}

std::string Launcher::describe_mismatch() const {
  return fmt::format(
      "{} started {} processes, but kerf is linked with {}, which sees each alone, so they would overwrite "
      "each other's files; launch with that MPI's own {}, or with srun --mpi={}",
      name(), ranks.value_or(1), mpi_library(), kIsOpenMpi ? "mpirun" : "mpiexec",
      kIsOpenMpi ? "pmix" : "pmi2");
}

std::optional<std::string> idle_tasks_note() {
  const int tasks = number_in_environment("SLURM_NTASKS").value_or(1);
  if (tasks == 1 || Launcher::find(true).kind != Launcher::Kind::none) return std::nullopt;
  return fmt::format(
      "this is one rank, and the Slurm job has {} tasks; to use them all, launch with srun or mpirun", tasks);
}

std::string mpi_library() {
  std::string text(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  std::istringstream words(text.substr(0, text.find_first_of(std::string_view(",\n\0", 3))));
  std::string name;
  for (std::string word; words >> word;) {
    if (word != "Version:") name += (name.empty() ? "" : " ") + word;
  }
  return name;
}

}  // namespace kerf

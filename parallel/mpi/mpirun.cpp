#include "parallel/mpi/mpirun.h"

#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <string>
#include <thread>

#include "core/file.h"

namespace kerf {
namespace {

// 0 if it is not known.
pid_t parent_of(pid_t process) {
  std::ifstream status(fmt::format("/proc/{}/status", process));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("PPid:")) return std::stoi(line.substr(line.find(':') + 1));
  }
  return 0;
}

fs::path program_of(pid_t process) {
  std::error_code unreadable;
  return fs::read_symlink(fmt::format("/proc/{}/exe", process), unreadable).filename();
}

}  // namespace

// Wrapper scripts may stand between. On other hosts, a daemon stands in for the launcher.
pid_t find_mpirun() {
  for (pid_t process = ::getppid(); process > 0; process = parent_of(process)) {
    const fs::path program = program_of(process);
    if (program == "orterun" || program == "prte") return process;  // what mpirun is in versions 4 and 5
    if (program == "orted" || program == "prted" || program == "slurmstepd") break;
  }
  return 0;
}

std::chrono::milliseconds grace_of(pid_t mpirun) {
  return std::chrono::milliseconds(program_of(mpirun) == "prte" ? 250 : 1000);
}

std::string terminal_of_mpirun(int descriptor) {
  std::error_code unknown;
  const std::string path =
      fs::read_symlink(fmt::format("/proc/{}/fd/{}", find_mpirun(), descriptor), unknown);
  return path.starts_with("/dev/pts/") || path.starts_with("/dev/tty") ? path : "";
}

void force_mpirun_to_end() {
  // Version 4 ends at the second, and 5 at the third.
  for (int sent = 0; sent < 3; ++sent) {
    const pid_t mpirun = find_mpirun();
    if (mpirun == 0) return;
    ::kill(mpirun, SIGTERM);
    std::this_thread::sleep_for(grace_of(mpirun) * 0.3);  // or two would count as one
  }
}

}  // namespace kerf

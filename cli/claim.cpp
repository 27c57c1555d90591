#include "cli/claim.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "coordinator/resume/folder_care.h"
#include "data/data_files.h"

namespace kerf {
namespace {

// A line for each file that reading the data will open.
std::string list_data(const proto::DataConfig& data) {
  std::string lines;
  const auto add = [&](const fs::path& path) {
    lines += fmt::format("{} of {} bytes\n", path.string(), File(path, File::Mode::read).size());
  };
  for (const DataFile& file : list_files(data)) {
    add(file.path);
    if (file.format == proto::DATA_FORMAT_MEGATRON) add(partner_of(file.path, ".idx"));
  }
  return lines;
}

void compare_data(const std::string& own_lines, const std::string& leaders_lines) {
  std::istringstream own(own_lines);
  std::istringstream leaders(leaders_lines);
  while (own || leaders) {
    std::string here = "no further file";
    std::string there = here;
    if (std::string line; std::getline(own, line)) here = line;
    if (std::string line; std::getline(leaders, line)) there = line;
    if (here != there) throw InputError("the data has {} where rank 0 sees {}", here, there);
  }
}

// Each of `reports` has a rank's host, and after it the rank's faults, each ended by a zero byte.
void refuse_unless_all_see(const std::vector<std::string>& reports) {
  std::map<std::string, std::set<std::string>> hosts_by_fault;
  for (const std::string& report : reports) {
    std::istringstream parts(report);
    std::string host;
    std::getline(parts, host, '\0');
    for (std::string fault; std::getline(parts, fault, '\0');) hosts_by_fault[fault].insert(host);
  }
  if (hosts_by_fault.empty()) return;
  std::string lines;
  for (const auto& [fault, hosts] : hosts_by_fault)
    lines += fmt::format("  on {}: {}\n", fmt::join(hosts, ", "), fault);
  throw InputError(
      "not every rank sees what rank 0 on {} does:\n{}Put run.dir and the data on a file system that "
      "all hosts mount under the same path",
      host_name(), lines);
}

}  // namespace

std::unique_ptr<RunLock> claim_run(const World& world, proto::Config config, const fs::path& config_path) {
  std::unique_ptr<RunLock> lock;
  std::string files;
  world.together([&] {
    if (world.rank() != 0) return;
    refuse_others_folder(RunFolder(config.run().dir()), config_path);
    lock = std::make_unique<RunLock>(config.run().dir(),
                                     std::min(RunLock::kMostPatience, config.run().hang_timeout()));
    if (world.size() > 1) files = list_data(config.data());
  });
  ensure(config.ParseFromString(world.broadcast(config.SerializeAsString())), "the config is unreadable");
  const std::string holder = world.broadcast(lock ? lock->holder() : "");
  files = world.broadcast(files);

  std::string report = host_name() + '\0';
  const auto check = [&](const auto& work) {
    try {
      work();
    } catch (const std::exception& fault) {
      report += std::string(fault.what()) + '\0';
    }
  };
  if (world.rank() != 0) {
    check([&] { lock = std::make_unique<RunLock>(config.run().dir(), holder); });
    check([&] { compare_data(list_data(config.data()), files); });
  }
  const std::vector<std::string> reports = world.gather(report);
  world.together([&] { refuse_unless_all_see(reports); });
  return lock;
}

}  // namespace kerf

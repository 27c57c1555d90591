#include "parallel/hang_report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <vector>

namespace kerf {
namespace {

using Sightings = std::vector<const Sighting*>;

constexpr size_t kMostNamed = 4;

std::string first_few(std::vector<std::string> items) {
  if (items.size() > kMostNamed) {
    items[kMostNamed] = fmt::format("and {} more", items.size() - kMostNamed);
    items.resize(kMostNamed + 1);
  }
  return fmt::format("{}", fmt::join(items, ", "));
}

std::set<std::string> hosts_among(const Sightings& ranks) {
  std::set<std::string> hosts;
  for (const Sighting* rank : ranks) hosts.insert(rank->host);
  return hosts;
}

// "rank 3 on a", or "ranks 2, 3, 4 on a, b"
std::string name_ranks(const Sightings& ranks) {
  std::vector<std::string> numbers;
  for (const Sighting* rank : ranks) numbers.push_back(std::to_string(rank->rank));
  const std::set<std::string> hosts = hosts_among(ranks);
  return fmt::format("rank{} {} on {}", ranks.size() > 1 ? "s" : "", first_few(numbers),
                     first_few({hosts.begin(), hosts.end()}));
}

std::string in_step(int step) {
  return step > 0 ? fmt::format(" in step {}", step) : "";
}

bool answers(const Sighting& rank) {
  return rank.last && !rank.silent_seconds;
}

std::string describe_silence(const Sightings& silent, const Sightings& answering, bool whole_hosts) {
  if (whole_hosts && hosts_among(answering).size() == 1 && hosts_among(silent).size() > 1) {
    return fmt::format("No other host answers {}, so the link of that host is probably cut",
                       name_ranks(answering));
  }
  const Sighting& first = *silent.front();
  std::string text = fmt::format(
      "No answer has come from {} for {:.0f} s ({})", name_ranks(silent), first.silent_seconds.value_or(0),
      whole_hosts ? "a host that is down or frozen, or a cut link" : "a stopped or frozen process");
  if (first.last) {
    text += fmt::format("; rank {} was last seen {}{}", first.rank, first.last->task.data(),
                        in_step(first.last->step));
  }
  return text;
}

// "3 in an all-reduce while training, 1 in a receive while training", the commonest first.
std::string describe_waits(const std::vector<Heartbeat>& waiting) {
  std::map<std::string, int> counts;
  for (const Heartbeat& rank : waiting) {
    ++counts[fmt::format("{} {} while {}", rank.waits == Waits::for_gpu ? "for the GPU at or before" : "in",
                         rank.exchange.data(), rank.task.data())];
  }
  std::vector<std::pair<std::string, int>> sorted(counts.begin(), counts.end());
  std::ranges::stable_sort(sorted, std::greater{}, [](const auto& kind) { return kind.second; });
  std::vector<std::string> parts;
  parts.reserve(sorted.size());
  for (const auto& [place, count] : sorted) parts.push_back(fmt::format("{} {}", count, place));
  return first_few(parts);
}

}  // namespace

bool has_lost_a_host(std::span<const Sighting> ranks) {
  std::map<std::string_view, bool> is_reached;
  for (const Sighting& rank : ranks) is_reached[rank.host] |= answers(rank);
  return std::ranges::any_of(is_reached, [](const auto& host) { return !host.second; });
}

std::string describe_hang(std::span<const Sighting> ranks, double timeout_seconds) {
  Sightings silent;
  Sightings answering;
  std::map<Waits, Sightings> by_wait;
  int step = 0;
  for (const Sighting& rank : ranks) {
    if (rank.last) step = std::max(step, rank.last->step);
    (answers(rank) ? answering : silent).push_back(&rank);
    if (rank.last && answers(rank)) by_wait[rank.last->waits].push_back(&rank);
  }
  // Behind NCCL's exchanges every rank waits for its GPU, which then tells none from the others.
  const bool blames_gpus = silent.empty() && !by_wait.contains(Waits::no) &&
                           (by_wait.contains(Waits::for_ranks) || ranks.size() == 1);
  const Waits blamed = blames_gpus ? Waits::for_gpu : Waits::no;

  std::vector<std::string> sentences{
      fmt::format("{}{}: no progress for run.hang_timeout={} s", kHangMark, in_step(step), timeout_seconds)};
  if (!silent.empty()) sentences.push_back(describe_silence(silent, answering, has_lost_a_host(ranks)));
  std::vector<Heartbeat> waiting;
  for (const auto& [kind, group] : by_wait) {
    if (kind != blamed) {
      for (const Sighting* rank : group) waiting.push_back(rank->last.value_or(Heartbeat{}));
      continue;
    }
    sentences.push_back(fmt::format("It is held up by {}, stuck {} while {}", name_ranks(group),
                                    blames_gpus ? "waiting for the GPU" : "in a system call",
                                    group.front()->last.value_or(Heartbeat{}).task.data()));
  }
  if (sentences.size() == 1) {
    sentences.push_back(ranks.size() == 1
                            ? fmt::format("The cause is not known to {}", name_ranks(answering))
                            : "Every rank answers and waits, which points to a GPU or to the network");
  }
  if (!waiting.empty()) sentences.push_back("Ranks waiting: " + describe_waits(waiting));
  return fmt::format("{}", fmt::join(sentences, ". "));
}

}  // namespace kerf

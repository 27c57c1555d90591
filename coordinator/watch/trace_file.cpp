#include "coordinator/watch/trace_file.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/input_limits.h"
#include "core/units.h"

namespace kerf {
namespace {

std::string rank_name(const proto::RankTrace& rank) {
  const std::string doubt =
      rank.has_clock_error() ? fmt::format(", to within {}", format_seconds(rank.clock_error())) : "";
  return nlohmann::json(printable(rank.label() + doubt)).dump();
}

// Its names are kerf's own, and need no escaping. `start` is the trace's, on this rank's clock.
std::string span_event(const proto::Span& span, int rank, double start) {
  // Both ends are rounded first, so that spans that touch cannot come to overlap.
  const int64_t begin = std::llround(1e9 * (span.begin() - start));
  const int64_t length = std::llround(1e9 * (span.end() - start)) - begin;
  const auto microseconds = [](int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1000; };
  const std::string pass =
      span.has_stage() ? fmt::format(R"(,"args":{{"stage":{},"micro_batch":{}}})", span.stage(), span.micro())
                       : "";
  return fmt::format(R"({{"ph":"X","pid":{0},"tid":{0},"cat":"{1}","name":"{2}","ts":{3},"dur":{4}{5}}})",
                     rank + 1, span.category(), span.name(), microseconds(begin), microseconds(length), pass);
}

}  // namespace

void write_trace(const fs::path& path, const proto::TraceReport& trace) {
  double start = std::numeric_limits<double>::infinity();
  for (const proto::RankTrace& rank : trace.ranks()) {
    if (!rank.spans().empty()) start = std::min(start, rank.spans(0).begin() + rank.clock_offset());
  }
  make_folder(path.parent_path());
  AtomicFile file(path);
  for (int index = 0; index < trace.ranks_size(); ++index) {
    const proto::RankTrace& rank = trace.ranks(index);
    // Process 0 would be taken for the system's idle task.
    std::string events = fmt::format(R"({}{{"ph":"M","pid":{},"name":"process_name","args":{{"name":{}}}}})",
                                     index == 0 ? "{\"traceEvents\":[\n" : ",\n", index + 1, rank_name(rank));
    for (const proto::Span& span : rank.spans())
      events.append(",\n").append(span_event(span, index, start - rank.clock_offset()));
    file.write(events);
  }
  file.write("\n]}\n");
  file.commit();
}

}  // namespace kerf

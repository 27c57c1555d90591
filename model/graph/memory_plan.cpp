#include "model/graph/memory_plan.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "core/error.h"

namespace kerf {
namespace {

// A buffer is a value's memory, by the value's id; or, by that plus the number of values, its memory once it
// has been recomputed.
class MemoryPlanner {
 public:
  MemoryPlanner(const Graph& graph, const Passes& passes)
      : graph_(graph),
        passes_(passes),
        values_(static_cast<ValueId>(graph.values().size())),
        buffers_(2 * graph.values().size()),
        recomputed_at_(values_, std::numeric_limits<int64_t>::max()) {
    for (size_t id = 0; id < buffers_.size(); ++id) buffers_[id].holder = static_cast<ValueId>(id);
  }

  MemoryPlan plan(const Ports& ports, std::span<const Range> chunked) {
    pin(ports.outputs, Region::saved);
    pin(ports.output_gradients, Region::saved);
    pin(ports.inputs, Region::boundary);
    pin(ports.input_gradients, Region::boundary);
    find_lifetimes();
    overwrite_in_place();
    hold_for_exchanges();
    hold_through(chunked);

    MemoryPlan plan{.recomputed_at = recomputed_at_};
    for (const Region region : kRegions) plan.region_bytes[region] = pack(region);
    for (ValueId id = 0; id < std::ssize(buffers_); ++id) {
      const Buffer& holder = buffers_[buffers_[id].holder];
      (id < values_ ? plan.first : plan.recomputed)
          .push_back({region_of(holder), holder.offset, holder.lifetime});
    }
    return plan;
  }

 private:
  struct Buffer {
    ValueId holder = kNoValue;  // the first of the buffers that overwrite each other
    Range lifetime;
    std::optional<Region> pinned;
    int64_t offset = 0;
  };

  int64_t node_count() const { return std::ssize(graph_.nodes()); }
  const Value& value(ValueId id) const { return graph_.values()[id % values_]; }
  int64_t bytes(ValueId id) const { return round_up(value(id).bytes(), kAlignment); }

  ValueId buffer_of(ValueId id, int64_t node) const {
    const ValueId root = graph_.root(id);
    return node < recomputed_at_[root] ? root : root + values_;
  }

  Region region_of(const Buffer& buffer) const {
    const auto outlives = [&](Range pass) {
      return buffer.lifetime.begin < pass.end && pass.end < buffer.lifetime.end;
    };
    if (buffer.pinned) return *buffer.pinned;
    if (outlives(passes_.forward)) return Region::saved;
    return outlives(passes_.backward) ? Region::deferred : Region::scratch;
  }

  // A transfer may use a port at any time, so it shares with nothing.
  void pin(const std::vector<ValueId>& ports, Region region) {
    for (const ValueId port : ports) {
      Buffer& buffer = buffers_[graph_.root(port)];
      buffer.pinned = region;
      buffer.lifetime = {0, node_count()};
    }
  }

  void find_lifetimes() {
    std::vector<bool> is_made_forward(values_);
    for (int64_t node = 0; node < node_count(); ++node) {
      for (const Operand& operand : operands_of(graph_.nodes()[node])) {
        const ValueId root = graph_.root(operand.id);
        if (value(root).storage != Storage::activation || operand.access == Access::hold) continue;
        if (operand.access == Access::write && passes_.forward.contains(node)) {
          is_made_forward[root] = true;
        } else if (operand.access == Access::write && is_made_forward[root]) {
          recomputed_at_[root] = std::min(recomputed_at_[root], node);
        }
        Range& lifetime = buffers_[buffer_of(root, node)].lifetime;
        ensure(!lifetime.empty() || operand.access == Access::write, "{} is read before it is written",
               value(root).name);
        lifetime = {lifetime.empty() ? node : lifetime.begin, std::max(lifetime.end, node + 1)};
      }
    }
  }

  bool may_overwrite(const Operand& output, const Operands& operands, int64_t node) const {
    if (output.may_reuse == kNoValue) return false;
    const ValueId input = buffer_of(output.may_reuse, node);
    const ValueId result = buffer_of(output.id, node);
    const auto is_whole_and_free = [&](ValueId id, ValueId buffer) {
      return value(buffer).storage == Storage::activation && !buffers_[buffer].pinned &&
             value(id).rows == value(buffer).rows && value(id).cols == value(buffer).cols;
    };
    const auto uses =
        std::ranges::count(operands, input, [&](const Operand& o) { return buffer_of(o.id, node); });
    return uses == 1 && is_whole_and_free(output.may_reuse, input) && is_whole_and_free(output.id, result) &&
           value(input).bytes() == value(result).bytes() && value(input).dtype == value(result).dtype &&
           buffers_[result].lifetime.begin == node &&
           buffers_[buffers_[input].holder].lifetime.end == node + 1;
  }

  void overwrite_in_place() {
    for (int64_t node = 0; node < node_count(); ++node) {
      const Operands operands = operands_of(graph_.nodes()[node]);
      for (const Operand& output : operands) {
        if (!may_overwrite(output, operands, node)) continue;
        const ValueId holder = buffers_[buffer_of(output.may_reuse, node)].holder;
        Buffer& result = buffers_[buffer_of(output.id, node)];
        result.holder = holder;
        buffers_[holder].lifetime.end = result.lifetime.end;
      }
    }
  }

  // This comes after overwriting, since a sum may well take the place of the term that it holds.
  void hold_for_exchanges() {
    for (int64_t node = 0; node < node_count(); ++node) {
      const Wait* wait = std::get_if<Wait>(&graph_.nodes()[node]);
      if (wait == nullptr || value(graph_.root(wait->in)).storage != Storage::activation) continue;
      Range& lifetime = buffers_[buffers_[buffer_of(wait->in, node)].holder].lifetime;
      lifetime.end = std::max(lifetime.end, node + 1);
    }
  }

  void hold_through(std::span<const Range> runs) {
    const auto run_of = [&](int64_t node) {
      const auto run = std::ranges::partition_point(runs, [&](Range each) { return each.end <= node; });
      return run != runs.end() && run->contains(node) ? *run : Range{node, node + 1};
    };
    for (Buffer& buffer : buffers_) {
      Range& lifetime = buffer.lifetime;
      if (!lifetime.empty()) lifetime = {run_of(lifetime.begin).begin, run_of(lifetime.end - 1).end};
    }
  }

  // Largest first, each at the lowest offset that is free for its lifetime. Returns the region's size.
  int64_t pack(Region region) {
    std::vector<ValueId> waiting;
    for (ValueId id = 0; id < std::ssize(buffers_); ++id) {
      const Buffer& buffer = buffers_[id];
      if (buffer.holder == id && !buffer.lifetime.empty() && region_of(buffer) == region)
        waiting.push_back(id);
    }
    std::ranges::stable_sort(waiting, std::greater{}, [&](ValueId id) { return bytes(id); });

    int64_t size = 0;
    if (region != Region::scratch) {  // all of these are alive at the end of one pass
      for (const ValueId id : waiting) buffers_[id].offset = std::exchange(size, size + bytes(id));
      return size;
    }
    constexpr int64_t kNodesABin = 16;
    struct Placed {
      Range lifetime, place;
    };
    std::vector<std::vector<Placed>> placed(node_count() / kNodesABin + 1);  // by when they are alive
    std::vector<Range> taken;
    for (const ValueId id : waiting) {
      const Range lifetime = buffers_[id].lifetime;
      const Range bins{lifetime.begin / kNodesABin, ceil_div(lifetime.end, kNodesABin)};
      taken.clear();
      for (int64_t bin = bins.begin; bin < bins.end; ++bin) {
        for (const Placed& other : placed[bin]) {
          // Only in the first bin that the two share.
          const Range both = intersect(lifetime, other.lifetime);
          if (!both.empty() && both.begin >= bin * kNodesABin) taken.push_back(other.place);
        }
      }
      std::ranges::sort(taken, {}, &Range::begin);
      Range place{0, bytes(id)};
      for (const Range other : taken) {
        if (place.end <= other.begin) break;
        place = place.shifted(std::max<int64_t>(0, other.end - place.begin));
      }
      for (int64_t bin = bins.begin; bin < bins.end; ++bin) placed[bin].push_back({lifetime, place});
      buffers_[id].offset = place.begin;
      size = std::max(size, place.end);
    }
    return size;
  }

  const Graph& graph_;
  Passes passes_;
  ValueId values_;
  std::vector<Buffer> buffers_;
  std::vector<int64_t> recomputed_at_;
};

}  // namespace

MemoryPlan plan_memory(const Graph& graph, const Passes& passes, const Ports& ports,
                       std::span<const Range> chunked) {
  return MemoryPlanner(graph, passes).plan(ports, chunked);
}

}  // namespace kerf

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/spec.h"
#include "parallel/layout.h"
#include "parallel/schedule.h"

// The choices that a config leaves open.
namespace kerf {

// Evaluation has no backward pass, gradients or moments.
enum class Purpose : uint8_t { train, evaluate };

// Whether the three degrees and the micro-batch are set, so that nothing is timed.
bool is_pinned(const proto::ParallelConfig& parallel);

// Overrides that pin a layout, for advice. A switch that is off is left out, unless the `present` layout has
// it on.
std::string keys_of(const Layout& layout, const Layout& present = {});
// Throws an InputError if the keys contradict each other, or the number of ranks.
void check_pins(const proto::ParallelConfig& pins, int ranks);

// Those that the pins allow: the fewest context ranks first, then the most replicas, then the fewest tensor
// ranks.
std::vector<Mesh> meshes_matching(const proto::ParallelConfig& pins, int ranks);

// Why no layout with the config's pins can use this mesh, if none can.
std::optional<std::string> mesh_obstacle(const proto::Config& config, const ModelSpec& model,
                                         const Mesh& mesh);

// Those with no obstacle. Unless nothing else is left, they do not cut sequences into short pieces.
std::vector<Mesh> meshes_to_try(const proto::Config& config, const ModelSpec& model, int ranks);

// Those that are tried on a mesh, from the least.
std::vector<int> expert_degrees(const proto::ParallelConfig& pins, const ModelSpec& model, const Mesh& mesh);

// The most context ranks that are tried unasked.
int most_context_ranks(const proto::Config& config);

// The layouts worth trying on a mesh, plainest first, and those of which one holds the least. `ranks_a_host`
// tells which groups stay off the network.
std::vector<Layout> layouts_on(const proto::Config& config, const ModelSpec& model, const Mesh& mesh,
                               Purpose purpose, int ranks_a_host);
std::vector<Layout> leanest_layouts_on(const proto::Config& config, const ModelSpec& model, const Mesh& mesh,
                                       Purpose purpose);

// FSDP only adds traffic to ZeRO-1. So unless it is pinned, it is not among the former, but what a layout
// falls back on that does not fit: over all copies, or over those of a host.
std::vector<Layout> with_weights_sharded(const proto::ParallelConfig& pins, const Layout& layout,
                                         Purpose purpose, int ranks_a_host);

}  // namespace kerf

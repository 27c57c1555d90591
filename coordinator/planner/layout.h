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

// Throws an InputError if the keys contradict each other, or the number of ranks.
void check_pins(const proto::ParallelConfig& pins, int ranks);

// Those that the pins allow: the most replicas first, and then the fewest tensor ranks.
std::vector<Mesh> meshes_matching(const proto::ParallelConfig& pins, int ranks);

// Why no layout with the config's pins can use this mesh, if none can.
std::optional<std::string> mesh_obstacle(const proto::Config& config, const ModelSpec& model,
                                         const Mesh& mesh);

// The layouts worth trying on a mesh, plainest first; and the one that holds the least.
std::vector<Layout> layouts_on(const proto::Config& config, const ModelSpec& model, const Mesh& mesh,
                               Purpose purpose);
std::optional<Layout> leanest_layout_on(const proto::Config& config, const ModelSpec& model, const Mesh& mesh,
                                        Purpose purpose);

}  // namespace kerf

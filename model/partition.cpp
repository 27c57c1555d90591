#include "model/partition.h"

#include <set>

namespace kerf {

Partition Partition::of(const proto::Plan& plan, const proto::Config& config) {
  Partition partition{mesh_of(plan),     {},
                      plan.sequence(),   Layout::of(plan).optimizer_shards(),
                      uses_muon(config), config.train().exact()};
  for (const proto::Stage& stage : plan.stages())
    partition.stages.push_back(Range{0, stage.units()}.shifted(stage.first_unit()));
  return partition;
}

std::vector<Range> Partition::chunks_of(int pipeline_rank) const {
  std::vector<Range> chunks;
  for (size_t stage = pipeline_rank; stage < stages.size(); stage += mesh.pipeline)
    chunks.push_back(stages[stage]);
  return chunks;
}

std::vector<Parameter> rank_parameters(const ModelSpec& model, const Partition& partition, Coordinate at) {
  std::vector<Parameter> all;
  std::set<std::string> names;
  for (const Range units : partition.chunks_of(at.stage)) {
    for (Parameter& parameter :
         stage_parameters(model, units, partition.tensor_rank_of(at), partition.sequence, partition.muon,
                          {partition.mesh.place_on(Axis::expert, at), partition.mesh.expert})) {
      if (names.insert(parameter.name).second) all.push_back(std::move(parameter));
    }
  }
  return all;
}

}  // namespace kerf

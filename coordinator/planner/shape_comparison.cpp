#include "coordinator/planner/shape_comparison.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "coordinator/display/overview.h"
#include "coordinator/display/plan_report.h"
#include "coordinator/planner/planner.h"
#include "core/error.h"
#include "core/units.h"
#include "model/sizing.h"
#include "model/sizing_notes.h"
#include "model/stage.h"
#include "proto/json.h"

namespace kerf {
namespace {

proto::Plan plan_or_refusal(const proto::Config& config, const ModelSpec& model,
                            const proto::Cluster& cluster) {
  try {
    return make_plan(config, model, cluster, Purpose::train);
  } catch (const InputError& refusal) {
    proto::Plan sizes;
    sizes.set_parameters(count_parameters(model));
    sizes.set_layers(model.layers());
    sizes.set_width(model.width());
    sizes.set_heads(model.heads());
    sizes.set_reason(refusal.what());
    return sizes;
  }
}

}  // namespace

ShapeComparison::ShapeComparison(const RunSetup& setup, const proto::Cluster& cluster,
                                 const std::vector<double>& aspect_ratios)
    : cluster_line_(describe_cluster(cluster, setup.job.config())) {
  for (const double ratio : aspect_ratios) {
    shapes_.push_back(
        {ratio, plan_or_refusal(setup.job.config(), size_model_at(setup.asked_model, ratio), cluster)});
  }
}

const ShapeComparison::Shape* ShapeComparison::fastest() const {
  const Shape* best = nullptr;
  for (const Shape& shape : shapes_) {
    if (shape.fits() && (best == nullptr || shape.plan.step_seconds() < best->plan.step_seconds()))
      best = &shape;
  }
  return best;
}

Lines ShapeComparison::table() const {
  std::vector<Row> rows{{"asked", "got", "layers", "width", "params"}};
  append(rows[0], layout_heading());
  append(rows[0], {"finish", ""});
  Lines refusals;
  for (const Shape& shape : shapes_) {
    const proto::Plan& plan = shape.plan;
    Row& row = rows.emplace_back(Row{fmt::to_string(shape.aspect_ratio),
                                     fmt::format("{:.0f}", static_cast<double>(plan.width()) / plan.layers()),
                                     fmt::to_string(plan.layers()), fmt::to_string(plan.width()),
                                     format_count(plan.parameters())});
    if (const double got = 1.0 * plan.width() / plan.layers(); misses_aspect_ratio(got, shape.aspect_ratio))
      refusals.push_back(
          fmt::format("missed  {} could not be met with this size and these heads, so its row is for {:.0f}",
                      shape.aspect_ratio, got));
    if (!shape.fits()) {
      row.emplace_back("does not fit");
      refusals.push_back(fmt::format("unfit   at {}, {}", shape.aspect_ratio, plan.reason()));
      continue;
    }
    const double slower = plan.step_seconds() / fastest()->plan.step_seconds() - 1;
    append(row, layout_cells(plan));
    append(row, {format_duration(plan.train_seconds()),
                 &shape == fastest() ? "fastest" : fmt::format("+{:.1f}%", 100 * slower)});
  }
  Lines lines{cluster_line_, ""};
  append(lines, tabulate("ratio", ">>>>><><<>>><", rows));
  lines.emplace_back();
  if (has_fit()) lines.push_back("basis   " + describe_basis(fastest()->plan));
  append(lines, refusals);
  return lines;
}

std::string ShapeComparison::json() const {
  using Json = nlohmann::ordered_json;
  Json entries = Json::array();
  for (const Shape& shape : shapes_) {
    Json entry{{"aspect_ratio", shape.aspect_ratio}, {"fits", shape.fits()}};
    entry.update(Json::parse(proto::to_json(shape.plan)));
    entries.push_back(std::move(entry));
  }
  return entries.dump(1);
}

}  // namespace kerf

#pragma once

#include <string>
#include <vector>

#include "coordinator/display/table.h"
#include "coordinator/setup/run_setup.h"

namespace kerf {

// Deep against wide: the best plan for each of several aspect ratios, at one parameter count.
class ShapeComparison {
 public:
  // `setup` has no plan yet.
  ShapeComparison(const RunSetup& setup, const proto::Cluster& cluster,
                  const std::vector<double>& aspect_ratios);

  bool has_fit() const { return fastest() != nullptr; }
  Lines table() const;
  // An array of plans, each with its `aspect_ratio` and whether it `fits`.
  std::string json() const;

 private:
  struct Shape {
    double aspect_ratio = 0;
    // If it does not fit, only the sizes, and the `reason`.
    proto::Plan plan;

    bool fits() const { return plan.has_step_seconds(); }
  };

  const Shape* fastest() const;

  std::string cluster_line_;
  std::vector<Shape> shapes_;
};

}  // namespace kerf

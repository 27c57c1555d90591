#include "coordinator/report/page.h"

#include <embedded/report_charts_js.h>
#include <embedded/report_elements_js.h>
#include <embedded/report_frame_html.h>
#include <embedded/report_layout_js.h>
#include <embedded/report_page_js.h>
#include <embedded/report_style_css.h>
#include <sys/stat.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <sstream>

#include "coordinator/config/writer.h"
#include "coordinator/report/layout_data.h"
#include "proto/fields.h"

namespace kerf {
namespace {

// A bin is [step, value], or [first, last, mean, low, high]; [first, last, null] if none is finite.
PageJson curve_data(const Curve& curve) {
  PageJson bins = PageJson::array();
  for (const Curve::Bin& bin : curve.bins()) {
    if (bin.finite == 0) {
      bins.push_back({bin.first, bin.last, nullptr});
    } else if (bin.count == 1) {
      bins.push_back({bin.first, page_number(bin.mean)});
    } else {
      bins.push_back(
          {bin.first, bin.last, page_number(bin.mean), page_number(bin.low), page_number(bin.high)});
    }
  }
  return {{"bins", bins}, {"last", page_number(curve.latest())}};
}

// Points [step, value] of a curve that only rises, for the page to interpolate between.
PageJson axis_data(const Curve& curve) {
  PageJson points = PageJson::array();
  for (const Curve::Bin& bin : curve.bins()) {
    if (points.empty() && bin.count > 1) points.push_back({bin.first, page_number(bin.low)});
    points.push_back({bin.last, page_number(bin.high)});
  }
  return points;
}

PageJson event_data(const Curve& events) {
  PageJson bins = PageJson::array();
  for (const Curve::Bin& bin : events.bins()) bins.push_back(bin.first);
  return {{"steps", bins}, {"count", events.count()}};
}

PageJson account_data(const proto::Account& account, int64_t steps = 1) {
  PageJson parts;
  for (const double part : {account.compute(), account.communication(), account.bubble(), account.data()})
    parts.push_back(page_number(std::max(0.0, part) / static_cast<double>(steps)));
  return parts;
}

PageJson split_data(const ReportedRun& run) {
  PageJson split{{"ranks", PageJson::array()}, {"steps", run.stored.accounted_steps}};
  for (const proto::Account& rank : run.stored.accounts) split["ranks"].push_back(account_data(rank));
  if (run.history.accounted_steps > 0)
    split["mean"] = account_data(run.history.account, run.history.accounted_steps);
  if (const proto::Plan& plan = run.stored.job.plan(); plan.has_seconds()) {
    split["predicted"] = account_data(plan.seconds());
    split["measured"] = plan.measured();
  }
  return split;
}

PageJson config_data(const proto::Config& config) {
  PageJson data{{"steps", config.train().steps()}};
  std::istringstream yaml(to_yaml(config));
  for (std::string line; std::getline(yaml, line);) data["lines"].push_back(page_text(line));
  return data;
}

PageJson run_data(const ReportedRun& run) {
  const History& history = run.history;
  const proto::Job& job = run.stored.job;
  PageJson data{{"name", page_text(run.name)},
                {"path", page_text(run.folder.root().string())},
                {"first_step", history.first_step},
                {"last_step", history.last_step},
                {"seconds", page_number(history.seconds)},
                {"tokens", page_number(history.step_tokens)},
                {"axes", {{"tokens", axis_data(history.tokens)}, {"time", axis_data(history.elapsed)}}},
                {"peak_bytes", page_number(history.peak_bytes)},
                {"curves", PageJson::object()},
                {"notes", PageJson::array()},
                {"split", split_data(run)}};
  if (struct stat status{}; ::stat(run.folder.metrics().c_str(), &status) == 0)
    data["written"] = status.st_mtime;
  for (size_t i = 0; i < history.curves.size(); ++i) {
    if (history.curves[i].count() > 0)
      data["curves"][std::string(History::kCurves[i])] = curve_data(history.curves[i]);
  }
  data["events"] = {{"spike", event_data(history.spikes)},
                    {"skipped", event_data(history.skipped)},
                    {"not_finite", event_data(history.not_finite)},
                    {"collapsed", event_data(history.collapses)}};
  for (const auto& [layer, load, unused, collapsed] : history.routers)
    data["routers"].push_back({page_number(layer.value_or(0)), page_number(load.value_or(0)),
                               page_number(unused.value_or(0)), collapsed == 1});
  for (const std::string& note : run.stored.notes) data["notes"].push_back(page_text(note));
  if (job.has_config()) data["config"] = config_data(job.config());
  if (job.has_plan()) data["layout"] = layout_data(run.stored);
  if (job.plan().pipeline() > 1) data["timeline"] = timeline_data(run.stored);
  return data;
}

// By key, each run's value; null for a run that has no config.
PageJson differences_data(const std::vector<ReportedRun>& runs) {
  const auto has_config = [](const ReportedRun& run) { return run.stored.job.has_config(); };
  const auto base = std::ranges::find_if(runs, has_config);
  std::map<std::string, PageJson> values;
  for (size_t i = 0; i < runs.size(); ++i) {
    if (!has_config(runs[i])) continue;
    for (const auto& [key, before, after] :
         proto::differences(base->stored.job.config(), runs[i].stored.job.config())) {
      const auto [row, is_new] = values.try_emplace(key);
      for (size_t other = 0; is_new && other < runs.size(); ++other)
        row->second.push_back(has_config(runs[other]) ? PageJson(page_text(before)) : PageJson());
      row->second[i] = page_text(after);
    }
  }
  values.erase("run.dir");
  return values;
}

// With no < at all, nothing in it can end its script element, or open a comment there.
std::string inert_json(const PageJson& data) {
  std::string inert;
  for (const char letter : data.dump(-1, ' ', true)) {
    if (letter == '<') {
      inert += "\\u003c";
    } else {
      inert += letter;
    }
  }
  return inert;
}

}  // namespace

std::string report_page(const std::vector<ReportedRun>& runs, std::string_view version) {
  PageJson data{{"version", version}, {"made", std::time(nullptr)}, {"differences", differences_data(runs)}};
  for (const ReportedRun& run : runs) data["runs"].push_back(run_data(run));
  const std::string script =
      fmt::format("{}{}{}{}", embedded::report_elements_js(), embedded::report_charts_js(),
                  embedded::report_layout_js(), embedded::report_page_js());
  return fmt::format(fmt::runtime(embedded::report_frame_html()),
                     fmt::arg("style", embedded::report_style_css()), fmt::arg("data", inert_json(data)),
                     fmt::arg("script", script));
}

}  // namespace kerf

#include "coordinator/watch/accounts.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "proto/account.h"
#include "proto/json.h"

namespace kerf {

void Accounts::add(const proto::AccountsReport& report) {
  totals_.resize(report.ranks_size());
  steps_ += report.steps();
  for (int rank = 0; rank < report.ranks_size(); ++rank)
    add_scaled(totals_[rank], report.ranks(rank), report.steps());
}

std::string Accounts::to_json() const {
  std::vector<std::string> rows;
  for (const proto::Account& total : totals_) {
    proto::Account mean;
    add_scaled(mean, total, 1.0 / steps_);
    rows.push_back(proto::to_json(mean));
  }
  return fmt::format("{{\"steps\": {}, \"ranks\": [\n{}\n]}}\n", steps_, fmt::join(rows, ",\n"));
}

std::vector<std::string> Accounts::describe() const {
  constexpr size_t kMostLines = 8;
  const auto [least, most] = std::ranges::minmax_element(totals_, {}, &proto::Account::compute);
  std::vector<std::string> lines;
  for (auto rank = totals_.begin(); rank != totals_.end(); ++rank) {
    if (totals_.size() > kMostLines && rank != least && rank != most) continue;
    const double percent = 100 / std::max(1e-12, whole_step(*rank));
    lines.push_back(
        fmt::format("time    rank {}: {:.1f}% compute, {:.1f}% communication, {:.1f}% bubble, {:.1f}% data",
                    rank - totals_.begin(), percent * rank->compute(), percent * rank->communication(),
                    percent * rank->bubble(), percent * rank->data()));
  }
  return lines;
}

}  // namespace kerf

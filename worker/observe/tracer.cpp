#include "worker/observe/tracer.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <exception>
#include <limits>
#include <utility>

namespace kerf {
namespace {

// Of all ranks together. Beyond that only phases and passes are kept, so that a viewer can open the file.
constexpr size_t kMostSpans = 2'000'000;

double host_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// There is a moment at which all ranks are inside a barrier. So each barrier bounds the offset between two
// clocks from both sides, whatever the delays were.
void compare_clocks(const World& world, proto::RankTrace& trace) {
  constexpr size_t kRounds = 16;
  constexpr double kUnbounded = std::numeric_limits<double>::infinity();
  std::array<double, 2 * kRounds> own{};  // the times of entering and of leaving
  for (size_t round = 0; round < kRounds; ++round) {
    own[2 * round] = host_seconds();
    world.least(0);
    own[2 * round + 1] = host_seconds();
  }
  std::array of_rank_zero = own;
  if (world.rank() != 0) of_rank_zero.fill(-kUnbounded);
  world.all_reduce_max(of_rank_zero);

  double least = -kUnbounded;
  double most = kUnbounded;
  for (size_t round = 0; round < kRounds; ++round) {
    least = std::max(least, of_rank_zero[2 * round] - own[2 * round + 1]);
    most = std::min(most, of_rank_zero[2 * round + 1] - own[2 * round]);
  }
  // A host has one clock, unless a container shifts it.
  if (world.share_a_host(0, world.rank()) && least <= 0 && most >= 0) return;
  trace.set_clock_offset((least + most) / 2);
  trace.set_clock_error(std::max(0.0, most - least) / 2);
}

}  // namespace

Tracer::Span::Span(Tracer* tracer, Category category, std::string_view name) {
  if (tracer == nullptr || !tracer->is_recording_) return;
  if (category > Category::pass && tracer->records_.size() >= kMostSpans / tracer->world_.size()) {
    tracer->is_cut_short_ = true;
    return;
  }
  tracer_ = tracer;
  index_ = tracer->records_.size();
  tracer->records_.push_back({.category = category, .name = name, .begin_mark = tracer->mark()});
}

Tracer::Span::Span(Tracer* tracer, const Action& pass)
    : Span(tracer, Category::pass,
           std::array{"forward", "backward", "weights"}.at(static_cast<size_t>(pass.pass))) {
  if (tracer_ != nullptr) tracer_->records_[index_].pass = pass;
}

Tracer::Span::Span(Tracer* tracer, const Kernel& kernel)
    : Span(tracer, Category::op,
           tracer != nullptr ? std::visit([](const auto& op) { return op.kName; }, kernel) : "") {}

Tracer::Span::~Span() {
  if (tracer_ == nullptr) return;
  try {
    tracer_->records_[index_].end_mark = tracer_->mark();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a broken device fails its next call too
  }
}

Tracer::Tracer(const World& world, Device& device)
    : world_(world),
      device_(device),
      clock_(device.make_clock()),
      word_(device.allocate(size_of(DType::float32))) {}

size_t Tracer::mark() {
  clock_->mark();
  return marks_++;
}

void Tracer::begin() {
  float word = 0;
  device_.download(Tensor::dense(word_.get(), DType::float32, 1, 1), &word);
  compare_clocks(world_, trace_);
  mark();  // the device is idle, so it passes this one at once
  first_mark_seconds_ = host_seconds();
  is_recording_ = true;
}

proto::RankTrace Tracer::finish() {
  constexpr std::array kCategories{"step", "phase", "pass", "op", "start", "wait"};
  constexpr std::array kVerbs{"", "", "", "", "start ", "wait for "};
  std::vector<double> times{first_mark_seconds_};
  for (const double interval : clock_->take_intervals()) times.push_back(times.back() + interval);
  for (const Record& record : records_) {
    const auto category = static_cast<size_t>(record.category);
    proto::Span& span = *trace_.add_spans();
    span.set_category(kCategories.at(category));
    span.set_name(fmt::format("{}{}", kVerbs.at(category), record.name));
    span.set_begin(times[record.begin_mark]);
    span.set_end(times[record.end_mark]);
    if (!record.pass) continue;
    span.set_stage(record.pass->stage);
    span.set_micro(record.pass->micro);
  }
  trace_.set_label(fmt::format("rank {} on {}{}", world_.rank(), host_name(),
                               is_cut_short_ ? " (its later ops are left out)" : ""));
  records_ = {};
  marks_ = 0;
  is_recording_ = is_cut_short_ = false;
  return std::exchange(trace_, {});
}

}  // namespace kerf

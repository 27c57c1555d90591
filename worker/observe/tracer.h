#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "parallel/mpi/world.h"
#include "parallel/schedule.h"
#include "proto/report.pb.h"
#include "worker/backend/device.h"

namespace kerf {

// Records what a rank's device did in a step, and when. Between steps it records nothing.
class Tracer {
 public:
  enum class Category : uint8_t { step, phase, pass, op, start, wait };

  // The work that is issued while it lasts. The tracer may be null, and the name must be a literal.
  class Span {
   public:
    Span(Tracer* tracer, Category category, std::string_view name);
    Span(Tracer* tracer, const Action& pass);
    Span(Tracer* tracer, const Kernel& kernel);
    Span(const Span&) = delete;
    Span& operator=(const Span&) = delete;
    ~Span();

   private:
    Tracer* tracer_ = nullptr;  // only if it records this span
    size_t index_ = 0;
  };

  Tracer(const World& world, Device& device);

  // All ranks call this together, to compare their clocks.
  void begin();
  // Only once the device has finished the step.
  proto::RankTrace finish();

 private:
  struct Record {
    Category category;
    std::string_view name;
    size_t begin_mark = 0;
    size_t end_mark = 0;
    std::optional<Action> pass;
  };

  size_t mark();

  const World& world_;
  Device& device_;
  std::unique_ptr<DeviceClock> clock_;
  DeviceMemory word_;  // to download, which waits for the device
  bool is_recording_ = false;
  bool is_cut_short_ = false;
  size_t marks_ = 0;
  double first_mark_seconds_ = 0;  // on the host's clock
  std::vector<Record> records_;
  proto::RankTrace trace_;
};

}  // namespace kerf

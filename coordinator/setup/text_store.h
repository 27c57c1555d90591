#pragma once

#include <functional>
#include <string>
#include <vector>

#include "coordinator/setup/tokenizer_choice.h"
#include "data/dataset.h"
#include "data/text/prepare.h"
#include "parallel/pulse.h"

namespace kerf {

// How the coordinator goes about raw text.
struct TextWork {
  int threads = 1;
  // Called often meanwhile. What it throws ends the work.
  std::function<void()> check_stop = [] {};
  Pulse* pulse = nullptr;  // if a watchdog looks on
};

// Keeps a job's raw text as token files: in data.prepared_dir, else in the run's own folder.
class TextStore {
 public:
  TextStore(const proto::Config& config, TextWork work);
  TextStore(const TextStore&) = delete;
  TextStore& operator=(const TextStore&) = delete;
  // Unless kept, it removes from the run's own folder what takes no time to make again. So a launch that is
  // refused leaves nothing behind but finished work that was worth having.
  ~TextStore();

  // Prepares whatever is not there yet, or has changed. Tells the job where it is.
  Dataset open(const TokenizerChoice& tokenizer, proto::Job& job);
  void keep() { disposable_.clear(); }
  std::vector<std::string> notes() const;

 private:
  std::string prefix_for(const RawText& text, const Encoding& encoding) const;
  std::string store(const RawText& text, const TokenizerChoice& tokenizer, const proto::Job& job);

  proto::DataConfig data_;
  fs::path folder_;
  TextWork work_;
  std::vector<Preparation> preparations_;
  std::vector<std::string> disposable_;  // prefixes
};

}  // namespace kerf

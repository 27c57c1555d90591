#pragma once

#include <string>
#include <vector>

#include "coordinator/resume/reading_place.h"
#include "proto/plan.pb.h"

namespace kerf {

// What a job was asked for, as far as its filled-in config no longer tells.
struct ResumeRequest {
  proto::Config asked;
  bool is_branch = false;
  bool has_other_tokenizer = false;
  bool has_data = false;
  DataMatch data_match;    // if it has
  bool has_length = true;  // if not, its steps are yet to be counted from job.start, and no change is refused
};

// Holds a job against the checkpoint that it goes on from, and sets job.start. Returns the differences, for
// the log. Another architecture is an InputError. So are changes of data, batch or learning rate that
// run.allow_change lacks, but not for a job that has no data, and is only planned.
std::vector<std::string> apply_resume_rules(const proto::Manifest& stored, const ResumeRequest& request,
                                            proto::Job& job);

// How a planned job's `parallel` section differs from its checkpoint's.
std::vector<std::string> layout_changes(const proto::ParallelConfig& stored,
                                        const proto::ParallelConfig& planned);

}  // namespace kerf

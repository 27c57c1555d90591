#pragma once

#include "data/samples.h"

namespace kerf {

struct JobData {
  Samples training;
  Samples validation;
};

// Throws an InputError if this rank does not see the data that the coordinator saw.
JobData open_data(const proto::Job& job);

}  // namespace kerf

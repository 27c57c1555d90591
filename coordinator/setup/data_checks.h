#pragma once

#include <string>
#include <vector>

#include "data/dataset.h"

namespace kerf {

// Throws an InputError unless each part of the job's data can give a sample. Returns what else the user
// should know.
std::vector<std::string> check_dataset(const Dataset& dataset, const proto::Job& job);

// If documents are to be masked, a file that does not list them needs the id that parts them. Having none is
// an InputError, and not finding it early in the first such file is worth a note.
std::vector<std::string> check_document_marks(const proto::Job& job);

}  // namespace kerf

#pragma once

#include <string>
#include <vector>

#include "core/file.h"

namespace kerf::test {

// A float32 dataset as other tools get it, through the HDF5 library. Throws an InputError if the file has
// none of that name and shape.
std::vector<float> read_with_hdf5(const fs::path& path, const std::string& dataset,
                                  const std::vector<int64_t>& shape);

}  // namespace kerf::test

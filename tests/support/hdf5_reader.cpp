#include "tests/support/hdf5_reader.h"

#include "checkpoint/hdf5_library.h"
#include "core/error.h"

namespace kerf::test {

std::vector<float> read_with_hdf5(const fs::path& path, const std::string& dataset,
                                  const std::vector<int64_t>& shape) {
  const auto check = [&](int64_t status) {
    if (status < 0)
      throw InputError("cannot read {} of {}: {}", dataset, path.string(), hdf5::last_failure());
    return status;
  };
  hdf5::prepare_library();
  const hdf5::Handle file(check(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT)));
  const hdf5::Handle data(check(H5Dopen2(*file, dataset.c_str(), H5P_DEFAULT)));
  const hdf5::Handle stored(check(H5Dget_space(*data)));
  const hdf5::Handle expected(check(hdf5::make_space(shape)));
  if (check(H5Sextent_equal(*stored, *expected)) == 0) throw InputError("{} has another shape", dataset);
  std::vector<float> values(check(H5Sget_simple_extent_npoints(*stored)));
  check(H5Dread(*data, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()));
  return values;
}

}  // namespace kerf::test

#include "checkpoint/hdf5_file.h"

#include "checkpoint/damage.h"
#include "checkpoint/hdf5_library.h"

namespace kerf {

Hdf5File::Hdf5File(fs::path path) : path_(std::move(path)) {
  require_file(path_);
  hdf5::prepare_library();
  const hdf5::Handle access(check(H5Pcreate(H5P_FILE_ACCESS), "it"));
  // A file has one writer and is then never changed, and cluster file systems often lack locks.
  check(H5Pset_file_locking(*access, false, true), "it");
  file_ = check(H5Fopen(path_.c_str(), H5F_ACC_RDONLY, *access), "it");
}

Hdf5File::~Hdf5File() {
  H5Fclose(file_);
}

int64_t Hdf5File::check(int64_t status, const std::string& what) const {
  if (status >= 0) return status;
  const std::string reason = hdf5::last_failure();
  // A failed system call comes as several lines of arguments around the system's own message.
  constexpr std::string_view kQuote = "error message = '";
  if (const size_t quote = reason.find(kQuote); quote != std::string::npos) {
    const size_t begin = quote + kQuote.size();
    throw InputError("cannot read {}: {}", path_.string(),
                     reason.substr(begin, reason.find('\'', begin) - begin));
  }
  if (reason.starts_with("truncated file")) throw DamagedFile(path_, "it is cut short");
  throw DamagedFile(path_, fmt::format("HDF5 cannot read {}: {}", what, reason));
}

void Hdf5File::read(const std::string& dataset, const std::vector<int64_t>& shape, const Slice& from,
                    std::span<float> out, int64_t out_cols, const Slice& to) const {
  const hdf5::Handle data(check(H5Dopen2(file_, dataset.c_str(), H5P_DEFAULT), dataset));
  const hdf5::Handle stored(check(H5Dget_space(*data), dataset));
  const hdf5::Handle expected(check(hdf5::make_space(shape), dataset));
  if (check(H5Sextent_equal(*stored, *expected), dataset) == 0)
    throw DamagedFile(path_, dataset + " does not have the shape that the manifest gives");
  const hdf5::Handle memory(check(hdf5::make_space({std::ssize(out) / out_cols, out_cols}), dataset));
  check(hdf5::select(*stored, from), dataset);
  check(hdf5::select(*memory, to), dataset);
  check(H5Dread(*data, H5T_NATIVE_FLOAT, *memory, *stored, H5P_DEFAULT, out.data()), dataset);
}

}  // namespace kerf

#pragma once

#include <hdf5.h>

#include <array>
#include <utility>
#include <vector>

#include "core/slice.h"

// For the sources that call HDF5, and for no header.
namespace kerf::hdf5 {

static_assert(sizeof(hid_t) == sizeof(int64_t));

class Handle {
 public:
  explicit Handle(hid_t id) : id_(id) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  hid_t operator*() const { return id_; }
  hid_t release() { return std::exchange(id_, -1); }

 private:
  hid_t id_;
};

// Comes first on each thread.
inline void prepare_library() {
  H5dont_atexit();  // after a failed close, its clean-up at exit crashes
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

// The innermost entry of HDF5's error stack.
inline std::string last_failure() {
  std::string reason = "unknown cause";
  const auto keep_first = [](unsigned depth, const H5E_error2_t* entry, void* text) -> herr_t {
    if (depth == 0 && entry->desc != nullptr) *static_cast<std::string*>(text) = entry->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &reason);
  return reason;
}

// Of a vector, only the rows are looked at.
inline herr_t select(hid_t space, const Slice& slice) {
  const std::array<hsize_t, 2> start{static_cast<hsize_t>(slice.rows.begin),
                                     static_cast<hsize_t>(slice.cols.begin)};
  const std::array<hsize_t, 2> count{static_cast<hsize_t>(slice.rows.size()),
                                     static_cast<hsize_t>(slice.cols.size())};
  return H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr);
}

inline hid_t make_space(const std::vector<int64_t>& shape) {
  const std::vector<hsize_t> sizes(shape.begin(), shape.end());
  return H5Screate_simple(static_cast<int>(sizes.size()), sizes.data(), nullptr);
}

}  // namespace kerf::hdf5

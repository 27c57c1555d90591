#include "checkpoint/hdf5_draft.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "checkpoint/hdf5_library.h"
#include "core/error.h"

namespace kerf {

// What the driver below has in place of a disk.
struct Hdf5Image {
  Range reserved;
  std::string bytes;  // all but the reserved
  haddr_t end = 0;
  std::optional<haddr_t> next_values;  // where the dataset that is being made must lie

  size_t place_of(haddr_t address) const {
    return static_cast<int64_t>(address) < reserved.end ? address : address - reserved.size();
  }
  char* at(haddr_t address, size_t size) {
    bytes.resize(std::max(bytes.size(), place_of(address) + size));
    return &bytes[place_of(address)];
  }
};

namespace {

int64_t drafted(int64_t status) {
  if (status < 0) throw Error("HDF5 cannot lay out a file in memory: {}", hdf5::last_failure());
  return status;
}

struct DriverFile : H5FD_t {
  Hdf5Image* image;
};

Hdf5Image& image_of(const H5FD_t* file) {
  return *static_cast<const DriverFile*>(file)->image;
}

// A virtual file driver whose one setting is a pointer to its Hdf5Image.
hid_t register_driver() {
  H5FD_class_t driver{};
#if H5_VERSION_GE(1, 13, 2)
  driver.version = H5FD_CLASS_VERSION;
  driver.value = H5_VFD_RESERVED;
#endif
  driver.name = "kerf_draft";
  driver.maxaddr = std::numeric_limits<int64_t>::max();
  driver.fc_degree = H5F_CLOSE_WEAK;
  driver.fapl_size = sizeof(void*);
  driver.open = [](const char*, unsigned, hid_t access, haddr_t) -> H5FD_t* {
    return new DriverFile{{}, *static_cast<Hdf5Image* const*>(H5Pget_driver_info(access))};
  };
  driver.close = [](H5FD_t* file) {
    delete static_cast<DriverFile*>(file);
    return 0;
  };
  driver.alloc = [](H5FD_t* file, H5FD_mem_t type, hid_t, hsize_t size) {
    Hdf5Image& image = image_of(file);
    if (type == H5FD_MEM_DRAW && image.next_values) return *image.next_values;
    return std::exchange(image.end, image.end + size);
  };
  driver.get_eoa = driver.get_eof = [](const H5FD_t* file, H5FD_mem_t) { return image_of(file).end; };
  driver.set_eoa = [](H5FD_t* file, H5FD_mem_t, haddr_t end) {
    image_of(file).end = end;
    return 0;
  };
  driver.read = [](H5FD_t* file, H5FD_mem_t, hid_t, haddr_t address, size_t size, void* out) {
    std::copy_n(image_of(file).at(address, size), size, static_cast<char*>(out));
    return 0;
  };
  driver.write = [](H5FD_t* file, H5FD_mem_t, hid_t, haddr_t address, size_t size, const void* bytes) {
    std::copy_n(static_cast<const char*>(bytes), size, image_of(file).at(address, size));
    return 0;
  };
  return H5FDregister(&driver);
}

// With no times in it, the same values give the same file.
hid_t timeless_properties(hid_t kind) {
  hdf5::Handle properties(drafted(H5Pcreate(kind)));
  drafted(H5Pset_obj_track_times(*properties, false));
  return properties.release();
}

// HDF5 would keep every dataset's header, which takes tens of times as much in memory as its cache counts.
void limit_cache(hid_t access) {
  constexpr size_t kCacheBytes = 64 << 10;
  H5AC_cache_config_t cache{.version = H5AC__CURR_CACHE_CONFIG_VERSION};
  drafted(H5Pget_mdc_config(access, &cache));
  cache.set_initial_size = true;
  cache.initial_size = cache.min_size = cache.max_size = kCacheBytes;
  drafted(H5Pset_mdc_config(access, &cache));
}

hid_t create_in(Hdf5Image* image, hid_t driver) {
  const hdf5::Handle access(drafted(H5Pcreate(H5P_FILE_ACCESS)));
  // The 1.10 format checksums its own structures; the default one can crash a reader on a flipped bit.
  drafted(H5Pset_libver_bounds(*access, H5F_LIBVER_V110, H5F_LIBVER_V110));
  drafted(H5Pset_driver(*access, driver, static_cast<const void*>(&image)));
  limit_cache(*access);
  const hdf5::Handle creation(timeless_properties(H5P_FILE_CREATE));
  return drafted(H5Fcreate("draft", H5F_ACC_TRUNC, *creation, *access));
}

}  // namespace

struct Hdf5Draft::Open {
  Hdf5Image image;
  hdf5::Handle driver{drafted(register_driver())};
  hdf5::Handle file{create_in(&image, *driver)};

  hid_t create(const std::string& dataset, hid_t type, hid_t space, hid_t properties) const {
    const std::string group = dataset.substr(0, dataset.rfind('/'));
    if (!group.empty() && drafted(H5Lexists(*file, group.c_str(), H5P_DEFAULT)) == 0) {
      const hdf5::Handle creation(timeless_properties(H5P_GROUP_CREATE));
      drafted(H5Gclose(drafted(H5Gcreate2(*file, group.c_str(), H5P_DEFAULT, *creation, H5P_DEFAULT))));
    }
    return drafted(H5Dcreate2(*file, dataset.c_str(), type, space, H5P_DEFAULT, properties, H5P_DEFAULT));
  }
};

Hdf5Draft::Hdf5Draft(Range reserved) {
  hdf5::prepare_library();
  open_ = std::make_unique<Open>();
  if (reserved.empty()) return;
  Hdf5Image& image = open_->image;
  ensure(static_cast<int64_t>(image.end) <= reserved.begin, "HDF5 begins a file with {} bytes", image.end);
  image.reserved = reserved;
  image.end = reserved.end;
}

Hdf5Draft::~Hdf5Draft() = default;

void Hdf5Draft::add(const std::string& dataset, Type type, const std::vector<int64_t>& shape,
                    int64_t offset) {
  const hdf5::Handle space(drafted(hdf5::make_space(shape)));
  const hdf5::Handle properties(timeless_properties(H5P_DATASET_CREATE));
  drafted(H5Pset_alloc_time(*properties, H5D_ALLOC_TIME_EARLY));
  drafted(H5Pset_fill_time(*properties, H5D_FILL_TIME_NEVER));
  drafted(H5Pset_dset_no_attrs_hint(*properties, true));
  open_->image.next_values = offset;
  const hdf5::Handle data(
      open_->create(dataset, type == Type::float32 ? H5T_IEEE_F32LE : H5T_STD_U64LE, *space, *properties));
  open_->image.next_values.reset();
  ensure(static_cast<int64_t>(H5Dget_offset(*data)) == offset, "HDF5 did not put {} at byte {}", dataset,
         offset);
}

void Hdf5Draft::add_virtual(const std::string& dataset, const std::vector<int64_t>& shape,
                            std::span<const Source> sources) {
  const hdf5::Handle space(drafted(hdf5::make_space(shape)));
  const hdf5::Handle properties(timeless_properties(H5P_DATASET_CREATE));
  const float nan = std::numeric_limits<float>::quiet_NaN();
  drafted(H5Pset_fill_value(*properties, H5T_NATIVE_FLOAT, &nan));
  for (const auto& [file, slice] : sources) {
    std::vector<int64_t> part{slice.rows.size(), slice.cols.size()};
    part.resize(shape.size());
    const hdf5::Handle source(drafted(hdf5::make_space(part)));
    drafted(hdf5::select(*space, slice));
    drafted(H5Pset_virtual(*properties, *space, file.c_str(), dataset.c_str(), *source));
  }
  drafted(H5Dclose(open_->create(dataset, H5T_IEEE_F32LE, *space, *properties)));
}

std::string Hdf5Draft::finish() {
  drafted(H5Fclose(open_->file.release()));
  Hdf5Image& image = open_->image;
  image.bytes.resize(image.place_of(image.end));
  return std::move(image.bytes);
}

}  // namespace kerf

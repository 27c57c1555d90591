# deploy/setup.sh installs all of these.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(Threads REQUIRED)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(OpenMP REQUIRED COMPONENTS CXX)
# From version 22 on, only protobuf's own package knows of the Abseil libraries that it needs.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(HDF5 REQUIRED COMPONENTS C)
find_package(hwy REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(simdjson REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(CLI11 REQUIRED)
find_package(Iconv REQUIRED)
find_package(ZLIB REQUIRED)

# For libraries with no usable CMake package: Debian's for oneDNN demands OpenCL headers, and the others have none.
function(kerf_find_library name header)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${name}_LIBRARY ${name} REQUIRED)
  add_library(${name}::${name} UNKNOWN IMPORTED)
  set_target_properties(${name}::${name} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()

kerf_find_library(dnnl oneapi/dnnl/dnnl.h)
kerf_find_library(pcre2-8 pcre2.h)
kerf_find_library(utf8proc utf8proc.h)
kerf_find_library(xxhash xxhash.h)
kerf_find_library(zstd zstd.h)

# For libraries that are only headers. RapidJSON's CMake package has no target, and UTF8-CPP's was renamed in version 4.
function(kerf_find_headers name header)
  find_path(${name}_INCLUDE_DIR ${header} ${ARGN} REQUIRED)
  add_library(${name}::${name} INTERFACE IMPORTED)
  target_include_directories(${name}::${name} INTERFACE ${${name}_INCLUDE_DIR})
endfunction()

kerf_find_headers(rapidjson rapidjson/reader.h)
kerf_find_headers(utf8cpp utf8/checked.h PATH_SUFFIXES utf8cpp)

# Sets KERF_HAS_CUDA, and KERF_HAS_CUDNN, by what is installed.
option(KERF_CUDA "Build the CUDA plug-in if the toolkit is found" ON)
set(KERF_HAS_CUDA OFF)
set(KERF_HAS_CUDNN OFF)
if(NOT KERF_CUDA)
  return()
endif()

find_package(CUDAToolkit 12 QUIET)
if(NOT CUDAToolkit_FOUND)
  message(STATUS "No CUDA toolkit, 12 or newer: building for the CPU alone")
  return()
endif()

# kerf_find_nvidia(NAME HEADER) sets NAME_INCLUDE_DIR and NAME_LIBRARY. Modules name its folder in several ways.
function(kerf_find_nvidia name header)
  string(TOLOWER ${name} library)
  set(roots ENV ${name}_HOME ENV ${name}_ROOT ENV ${name}_DIR ENV EBROOT${name} ${CUDAToolkit_TARGET_DIR})
  find_path(${name}_HEADERS ${header} HINTS ${roots} PATHS /usr PATH_SUFFIXES include)
  find_library(${name}_LIBRARY ${library} HINTS ${roots} PATHS /usr
    PATH_SUFFIXES lib lib64 lib/${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)
  if(NOT ${name}_HEADERS OR NOT ${name}_LIBRARY)
    return()
  endif()
  # They may lie in /usr/include, whose other headers must not come before those of a conda environment.
  file(GLOB headers ${${name}_HEADERS}/${library}*.h)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/nvidia)
  foreach(file ${headers})
    cmake_path(GET file FILENAME link)
    file(CREATE_LINK ${file} ${PROJECT_BINARY_DIR}/nvidia/${link} SYMBOLIC)
  endforeach()
  set(${name}_INCLUDE_DIR ${PROJECT_BINARY_DIR}/nvidia PARENT_SCOPE)
endfunction()

kerf_find_nvidia(NCCL nccl.h)
if(NOT NCCL_INCLUDE_DIR)
  message(WARNING "The CUDA toolkit is here but NCCL is not, so kerf will not use GPUs. deploy/setup.sh says how to get it.")
  return()
endif()

set(KERF_HAS_CUDA ON)
set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "nvcc")
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90) # code for Ampere and Hopper, and PTX for whatever is newer
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120-real) # Blackwell
  endif()
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)
# CMake 3.25.1 does not know that nvcc has C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
list(APPEND CMAKE_CUDA_COMPILE_FEATURES cuda_std_20)
set(CMAKE_CUDA_STANDARD 20)

# NVIDIA's headers, without its libraries.
add_library(kerf_cuda_headers INTERFACE)
target_include_directories(kerf_cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})

# deploy/setup.sh unpacks the frontend under build/.
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${PROJECT_SOURCE_DIR}/build/cudnn-frontend/include)
kerf_find_nvidia(CUDNN cudnn_graph.h)
if(CUDNN_FRONTEND_INCLUDE_DIR AND CUDNN_INCLUDE_DIR)
  set(KERF_HAS_CUDNN ON)
else()
  message(WARNING "cuDNN 9 or its frontend headers are missing, so attention will use kerf's own, slower kernel. "
                  "deploy/setup.sh gets the headers.")
endif()

# kerf_plugin(NAME SOURCES...) makes a plug-in beside the binary. It keeps all its symbols to itself but the entry.
function(kerf_plugin name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE kerf_cuda_host_code kerf_model kerf_cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(${name} PRIVATE
    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/worker/kernels/cuda/exports.map,--as-needed,--no-undefined")
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()

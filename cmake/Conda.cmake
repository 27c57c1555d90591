# Sets KERF_CONDA, and takes the compiler and the libraries from there, if deploy/setup.sh has made that environment.
if(NOT EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/build/conda/conda-meta)
  return()
endif()

set(KERF_CONDA ${CMAKE_CURRENT_SOURCE_DIR}/build/conda)
list(PREPEND CMAKE_PREFIX_PATH ${KERF_CONDA})
set(CMAKE_C_COMPILER ${KERF_CONDA}/bin/gcc CACHE FILEPATH "")
set(CMAKE_CXX_COMPILER ${KERF_CONDA}/bin/g++ CACHE FILEPATH "")
set(CMAKE_CUDA_HOST_COMPILER ${KERF_CONDA}/bin/g++ CACHE FILEPATH "")
# The system's own libraries do not mix with these. A site's MPI and CUDA are found through their programs.
set(CMAKE_SYSTEM_IGNORE_PREFIX_PATH /usr /usr/local /)
set(Iconv_IS_BUILT_IN OFF) # its header hides the C library's
# The environment's linker does not look where those two have the libraries that they need in turn.
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,--allow-shlib-undefined)

# Highway compiles these once for each instruction set.
set(cpu_kernels
  activation.cpp adamw.cpp attention/backward.cpp attention/cached.cpp attention/forward.cpp
  checksum.cpp copies.cpp embed.cpp exact.cpp loss.cpp matmul/matmul.cpp norm.cpp peak.cpp residual.cpp rope.cpp
  rounding.cpp slots.cpp)
list(TRANSFORM cpu_kernels PREPEND kernels/cpu/)

kerf_folder(worker
  EXCEPT ^kernels/cuda/
  USES core proto parallel model data checkpoint
  LIBRARIES hwy::hwy dnnl::dnnl OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

# Left to the compiler, a loop's body and its remainder may round differently, and where an element lies would matter.
target_compile_options(kerf_worker PRIVATE -ffp-contract=off)

if(KERF_HAS_CUDA)
  add_subdirectory(kernels/cuda)
endif()

# The kernels keep vectors in arrays, which those of unknown length cannot be; Arm runs NEON.
set_source_files_properties(${cpu_kernels} PROPERTIES
  COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  # Highway's NEON names this extension, and GCC will not inline its vectors into std::array without it. No kernel uses it.
  set_source_files_properties(${cpu_kernels} PROPERTIES COMPILE_OPTIONS -march=armv8-a+crypto)
endif()

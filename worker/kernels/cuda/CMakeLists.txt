# The tests link this same host code, and compile these same kernels, against doubles of NVIDIA's libraries.
add_library(kerf_cuda_host_code OBJECT
  attention/choice.cpp attention/ragged_attention.cpp attention/trial.cpp cuda_device.cpp matmul_timing.cpp
  matmuls.cpp newton_schulz.cpp plugin.cpp staging.cpp
  ${PROJECT_SOURCE_DIR}/core/cuda/runtime.cpp
  ${PROJECT_SOURCE_DIR}/parallel/nccl/communicators.cpp
  ${PROJECT_SOURCE_DIR}/parallel/nccl/nccl_transport.cpp)
target_link_libraries(kerf_cuda_host_code PUBLIC kerf_core kerf_cuda_headers)

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cu)
set(kernel_options --expt-relaxed-constexpr -lineinfo)
if(KERF_WERROR)
  list(APPEND kernel_options -Xptxas=-warn-spills,-warn-lmem-usage) # so either fails the build
endif()
set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS "${kernel_options}")

kerf_plugin(kerf_cuda ${kernels})
target_link_libraries(kerf_cuda PRIVATE CUDA::cudart CUDA::cublasLt ${NCCL_LIBRARY})

if(KERF_HAS_CUDNN)
  add_library(kerf_cudnn_attention STATIC attention/cudnn_attention.cpp)
  target_include_directories(kerf_cudnn_attention SYSTEM PRIVATE ${CUDNN_FRONTEND_INCLUDE_DIR} ${CUDNN_INCLUDE_DIR})
  # It only describes graphs, and compiles in half the time unoptimised and without JSON.
  target_compile_options(kerf_cudnn_attention PRIVATE -O0)
  target_compile_definitions(kerf_cudnn_attention PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
  target_link_libraries(kerf_cudnn_attention PRIVATE kerf_core kerf_cuda_headers ${CUDNN_LIBRARY} CUDA::cudart CUDA::nvrtc)
  target_link_libraries(kerf_cuda PRIVATE kerf_cudnn_attention)
else()
  target_sources(kerf_cuda PRIVATE attention/no_cudnn.cpp)
endif()

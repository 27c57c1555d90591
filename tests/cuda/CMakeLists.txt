# The CUDA back end with no GPU: its own host code and kernels, on doubles of NVIDIA's libraries. None of this ships.
find_package(Boost CONFIG QUIET COMPONENTS context)
if(NOT Boost_FOUND)
  message(WARNING "Boost.Context is missing, so the CUDA back end will not be tested. deploy/setup.sh installs it.")
  return()
endif()

# The extension would send the kernels to nvcc.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/worker/kernels/cuda/*.cu)
set_source_files_properties(${kernels} PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "-fno-strict-aliasing;-Wno-unknown-pragmas")

add_library(kerf_cuda_doubles OBJECT
  doubles/cublaslt.cpp doubles/library_attention.cpp doubles/nccl.cpp doubles/ragged_attention.cpp doubles/runtime.cpp
  shim/threads.cpp)
target_link_libraries(kerf_cuda_doubles PUBLIC kerf_core kerf_cuda_headers MPI::MPI_CXX Boost::context)

add_library(kerf_cuda_test_cases OBJECT kernels_test.cpp)
target_compile_options(kerf_cuda_test_cases PRIVATE -O0)
target_link_libraries(kerf_cuda_test_cases PUBLIC kerf_test_support GTest::gmock_main)

# kerf_cuda_tests runs the kernel cases on whichever plug-in it is given, the real one included.
function(kerf_cuda_host_variant suffix flags card)
  kerf_plugin(kerf_cuda_host${suffix} ${kernels})
  target_include_directories(kerf_cuda_host${suffix} BEFORE PRIVATE shim)
  target_link_libraries(kerf_cuda_host${suffix} PRIVATE kerf_cuda_doubles)
  target_compile_options(kerf_cuda_host${suffix} PRIVATE ${flags})
  add_executable(kerf_cuda_tests${suffix})
  target_link_libraries(kerf_cuda_tests${suffix} PRIVATE kerf_cuda_test_cases)
  set_target_properties(kerf_cuda_tests${suffix} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  foreach(target kerf_cuda_host kerf_cuda_tests)
    target_link_options(${target}${suffix} PRIVATE ${flags})
  endforeach()
  add_test(NAME CudaKernels${suffix} COMMAND kerf_cuda_tests${suffix})
  set_tests_properties(CudaKernels${suffix} PROPERTIES
    LABELS cuda-host ENVIRONMENT "KERF_CUDA_PLUGIN=$<TARGET_FILE:kerf_cuda_host${suffix}>;${card}")
endfunction()

# The two cards take different paths: a small Hopper, and an A100 that the cases do not fill.
kerf_cuda_host_variant("" "" "KERF_DOUBLE_MAJOR=9;KERF_DOUBLE_SMS=1")
if(NOT KERF_SANITIZE)
  kerf_cuda_host_variant(_asan "-O1;-fsanitize=address,alignment;-fno-sanitize-recover=all" "KERF_DOUBLE_MAJOR=8")
endif()

add_executable(kerf_cuda_host_tests exact_test.cpp matmuls_test.cpp nccl_test.cpp packed_test.cpp running_test.cpp
  self_check_test.cpp training_test.cpp)
kerf_batch(kerf_cuda_host_tests)
target_link_libraries(kerf_cuda_host_tests PRIVATE kerf_test_support GTest::gmock_main)
target_compile_options(kerf_cuda_host_tests PRIVATE -O0)
target_compile_definitions(kerf_cuda_host_tests PRIVATE
  KERF_DOUBLES_PLUGIN="$<TARGET_FILE:kerf_cuda_host>" KERF_REAL_PLUGIN="$<TARGET_FILE:kerf_cuda>"
  KERF_DOUBLES_CACHE="${CMAKE_CURRENT_BINARY_DIR}/cache")
add_dependencies(kerf_cuda_host_tests kerf kerf_cuda kerf_cuda_host)
gtest_discover_tests(kerf_cuda_host_tests DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES LABELS cuda-host)

foreach(eager 0 1)
  add_test(NAME NcclTransport_eager${eager} COMMAND ${mpirun} -np 3 $<TARGET_FILE:transport_ranks> nccl)
  # On one card, as the GPU check runs it.
  set(variables KERF_CUDA_PLUGIN=$<TARGET_FILE:kerf_cuda_host> KERF_TEST_NCCL_ON_ONE_GPU=1 KERF_DOUBLE_EAGER_NCCL=${eager}
    ASAN_OPTIONS=detect_leaks=0)
  set_tests_properties(NcclTransport_eager${eager} PROPERTIES LABELS cuda-host TIMEOUT 120 ENVIRONMENT "${variables}")
endforeach()

if(KERF_HAS_CUDNN)
  add_executable(kerf_cudnn_tests cudnn_test.cpp)
  target_link_libraries(kerf_cudnn_tests PRIVATE kerf_cudnn_attention kerf_cuda_headers kerf_core GTest::gmock_main)
  target_sources(kerf_cudnn_tests PRIVATE ${PROJECT_SOURCE_DIR}/core/cuda/runtime.cpp)
  # cuDNN wants a driver to load, even to judge a graph for a described card. The toolkit's stub will do.
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/driver)
  file(CREATE_LINK ${CUDA_cuda_driver_LIBRARY} ${CMAKE_CURRENT_BINARY_DIR}/driver/libcuda.so.1 SYMBOLIC)
  add_test(NAME CudnnGraphs COMMAND kerf_cudnn_tests)
  set_tests_properties(CudnnGraphs PROPERTIES LABELS cuda-host
    ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/driver)
endif()

find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

# What starts ranks on this machine through shared memory alone, so that no test sends anything to a network. Open MPI
# does not free all that it allocates.
execute_process(COMMAND ${MPIEXEC_EXECUTABLE} --version OUTPUT_VARIABLE mpirun_version ERROR_QUIET)
if(mpirun_version MATCHES "^HYDRA")
  set(mpirun env UCX_TLS=self,sm FI_PROVIDER=shm ${MPIEXEC_EXECUTABLE} -iface lo)
else()
  set(mpirun env ASAN_OPTIONS=detect_leaks=0 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader ${MPIEXEC_EXECUTABLE}
    --allow-run-as-root --oversubscribe --bind-to none)
endif()
list(JOIN mpirun "\", \"" mpirun_words)

# Run under mpirun by parallel/transport_test.cpp.
add_executable(transport_ranks parallel/transport_ranks.cpp)
target_link_libraries(transport_ranks PRIVATE kerf_worker GTest::gtest)

kerf_sources(sources)
set(support ${sources})
list(FILTER support INCLUDE REGEX ^support/)
add_library(kerf_test_support STATIC ${support})
target_link_libraries(kerf_test_support PUBLIC
  kerf_coordinator kerf_worker GTest::gmock nlohmann_json::nlohmann_json PRIVATE HDF5::HDF5)
set_source_files_properties(support/launch.cpp PROPERTIES COMPILE_DEFINITIONS "KERF_LAUNCHER=\"${mpirun_words}\"")
target_compile_definitions(kerf_test_support PUBLIC
  KERF_BINARY="$<TARGET_FILE:kerf>"
  KERF_TRANSPORT_RANKS="$<TARGET_FILE:transport_ranks>"
  KERF_MPIRUN="${MPIEXEC_EXECUTABLE}"
  KERF_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

list(FILTER sources INCLUDE REGEX _test.cpp$)
list(FILTER sources EXCLUDE REGEX ^cuda/)
add_executable(kerf_tests ${sources})
target_link_libraries(kerf_tests PRIVATE kerf_test_support GTest::gmock_main rapidcheck OpenMP::OpenMP_CXX hwy::hwy utf8proc::utf8proc ZLIB::ZLIB zstd::zstd)
kerf_batch(kerf_test_support)
kerf_batch(kerf_tests)
add_dependencies(kerf_tests kerf_programs transport_ranks)

# Tests spend their time in the product, and compile much faster unoptimised; the float64 reference is the exception.
target_compile_options(kerf_tests PRIVATE -O0)

gtest_discover_tests(kerf_tests DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)

add_subdirectory(fuzz)
target_link_libraries(kerf_tests PRIVATE kerf_fuzz_targets)

function(add_script_test name script)
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} $<TARGET_FILE:kerf> ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT MPIRUN=${MPIEXEC_EXECUTABLE})
endfunction()
add_script_test(Scripts.Restart deploy/restart_test.sh)
add_script_test(Scripts.Slurm deploy/slurm_test.sh)
add_script_test(Scripts.Srun deploy/srun_test.sh)
if(NOT KERF_CONDA)
  add_script_test(Scripts.Package deploy/package_test.sh)
endif()
add_script_test(Scripts.Setup deploy/setup_test.sh)
add_script_test(Soak.Kills soak/kills.sh 10)
add_script_test(Soak.KillsOfAnExactRunOnRandomLayouts soak/kills.sh 6 3 train.exact=true)
add_script_test(Soak.KillsWithFsdpAndContext soak/kills.sh 4 2
  parallel.pipeline=1 parallel.context=2 parallel.shard_weights=true)

if(KERF_HAS_CUDA)
  add_subdirectory(cuda)
endif()

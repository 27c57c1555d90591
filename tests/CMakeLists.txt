find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

# Run under mpirun by parallel/transport_test.cpp.
add_executable(transport_ranks parallel/transport_ranks.cpp)
target_link_libraries(transport_ranks PRIVATE kerf_worker GTest::gtest)

add_library(kerf_test_support STATIC
  support/covering.cpp support/decoding.cpp support/device_checks.cpp
  support/files.cpp support/launch.cpp support/op_cases.cpp support/problem.cpp support/reference.cpp
  support/reference_attention.cpp
  support/desk.cpp support/runs.cpp)
target_link_libraries(kerf_test_support PUBLIC
  kerf_coordinator kerf_worker GTest::gmock nlohmann_json::nlohmann_json)
target_compile_definitions(kerf_test_support PUBLIC
  KERF_BINARY="$<TARGET_FILE:kerf>"
  KERF_TRANSPORT_RANKS="$<TARGET_FILE:transport_ranks>"
  KERF_MPIRUN="${MPIEXEC_EXECUTABLE}"
  KERF_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

add_executable(kerf_tests
  checkpoint/checkpoint_test.cpp checkpoint/huggingface_test.cpp checkpoint/shard_file_test.cpp
  cli/bos_test.cpp cli/export_test.cpp cli/keeping_test.cpp cli/origin_test.cpp cli/validation_test.cpp
  cli/changes_test.cpp cli/damage_test.cpp cli/diagnostics_test.cpp cli/documents_test.cpp cli/errors_test.cpp
  cli/eval_test.cpp cli/failures_test.cpp cli/formulas_test.cpp cli/hang_test.cpp cli/help_test.cpp
  cli/layouts_test.cpp cli/lock_test.cpp cli/pairwise_test.cpp cli/plan_test.cpp cli/prepare_test.cpp
  cli/processor_test.cpp cli/report_page_test.cpp cli/resume_test.cpp cli/rewind_test.cpp cli/sources_test.cpp
  cli/stored_runs_test.cpp cli/transformers_test.cpp cli/watching_test.cpp
  coordinator/cluster_file_test.cpp coordinator/config_syntax_test.cpp coordinator/config_test.cpp
  coordinator/loss_history_test.cpp
  coordinator/planner_test.cpp coordinator/published_test.cpp coordinator/report_test.cpp
  coordinator/resources_test.cpp coordinator/slow_ranks_test.cpp coordinator/spikes_test.cpp
  core/core_test.cpp core/input_limits_test.cpp
  data/corpus_test.cpp data/samples_test.cpp data/text_prepare_test.cpp data/text_test.cpp
  data/formats_test.cpp data/settings_test.cpp data/tokenizer_kinds_test.cpp data/tokenizer_test.cpp
  fuzz/replay_test.cpp
  model/graph_test.cpp model/model_test.cpp model/sizing_test.cpp
  parallel/hang_report_test.cpp parallel/schedule_test.cpp parallel/transport_test.cpp
  worker/generate_test.cpp worker/kernels_test.cpp worker/optimizer_test.cpp worker/probe_test.cpp
  worker/product_test.cpp worker/read_ahead_test.cpp)
target_link_libraries(kerf_tests PRIVATE kerf_test_support GTest::gmock_main rapidcheck hwy::hwy utf8proc::utf8proc ZLIB::ZLIB zstd::zstd)
kerf_batch(kerf_test_support)
kerf_batch(kerf_tests)
add_dependencies(kerf_tests kerf transport_ranks)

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
add_script_test(Scripts.Package deploy/package_test.sh)
add_script_test(Soak.Kills soak/kills.sh 10)

if(KERF_HAS_CUDA)
  add_subdirectory(cuda)
endif()

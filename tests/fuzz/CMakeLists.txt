add_library(kerf_fuzz_targets STATIC config_target.cpp data_targets.cpp model_targets.cpp targets.cpp)
kerf_batch(kerf_fuzz_targets)
target_compile_definitions(kerf_fuzz_targets PRIVATE KERF_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(kerf_fuzz_targets PUBLIC kerf_checkpoint kerf_data)

if(NOT KERF_FUZZ)
  target_compile_options(kerf_fuzz_targets PRIVATE -O0)
  target_link_libraries(kerf_fuzz_targets PRIVATE kerf_coordinator)
  return()
endif()

# Of the coordinator, only the config's files are needed.
file(GLOB config_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/coordinator/config_*.cpp)
add_executable(kerf_fuzz main.cpp ${config_sources})
kerf_batch(kerf_fuzz)
target_link_libraries(kerf_fuzz PRIVATE kerf_fuzz_targets yaml-cpp nlohmann_json::nlohmann_json)
target_link_options(kerf_fuzz PRIVATE -fsanitize=fuzzer)

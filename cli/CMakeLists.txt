add_executable(kerf claim.cpp eval.cpp export.cpp fall_back.cpp generate.cpp inspect.cpp main.cpp plan.cpp
                    prepare.cpp rewind.cpp samples.cpp train.cpp)
kerf_batch(kerf)
target_link_libraries(kerf PRIVATE kerf_coordinator kerf_worker CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(kerf PRIVATE KERF_VERSION="${PROJECT_VERSION}")
set_target_properties(kerf PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(KERF_HAS_CUDA)
  add_dependencies(kerf kerf_cuda)
endif()

kerf_folder(checkpoint USES core proto model LIBRARIES HDF5::HDF5 nlohmann_json::nlohmann_json)
target_compile_options(kerf_checkpoint PRIVATE -fopenmp-simd)  # vectorises the merging of an adapter

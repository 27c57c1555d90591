kerf_folder(checkpoint USES core proto model LIBRARIES HDF5::HDF5 nlohmann_json::nlohmann_json)

kerf_folder(model USES core proto LIBRARIES nlohmann_json::nlohmann_json)

# The CUDA plug-in links this and graph/, and must not get a second copy of the schemas with them.
set_source_files_properties(parameter.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

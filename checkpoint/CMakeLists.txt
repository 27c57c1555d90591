kerf_folder(checkpoint
  SOURCES changed_models.cpp export.cpp hdf5_draft.cpp hdf5_file.cpp huggingface_folder.cpp manifest.cpp pin.cpp
          removal.cpp run_folder.cpp safetensors.cpp shard_file.cpp shards.cpp stored_model.cpp tensor_index.cpp
          tokenizer_files.cpp verify.cpp
  USES core proto model
  LIBRARIES HDF5::HDF5 nlohmann_json::nlohmann_json)

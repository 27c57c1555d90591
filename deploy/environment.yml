# What deploy/setup.sh puts in build/conda. It adds a compiler, an MPI, and if asked CUDA.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - binutils
  - cmake>=3.25
  - ninja
  - pkg-config
  - cli11
  - fmt
  - hdf5=*=nompi*
  - libhwy
  - libiconv
  - libparquet>=21
  - libprotobuf
  - libsentencepiece
  - libutf8proc
  - nlohmann_json
  - onednn=*=omp*
  - pcre2
  - rapidjson
  - simdjson
  - spdlog>=1.15 # an older one has its own fmt
  - utfcpp
  - xxhash
  - yaml-cpp
  - zlib
  - zstd
  # For chat templates, and to get cuDNN's headers.
  - python
  - jinja2
  - pip
  # For the tests.
  - gmock
  - gtest
  - jq
  - rapidcheck

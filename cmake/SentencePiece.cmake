# Debian's SentencePiece has a copy of an older protobuf in it, which it exports under protobuf's own symbols. Beside a
# shared protobuf, each would call parts of the other. So a program that uses it takes all of the static protobuf, which
# then wins over that copy, and exports none of it, which leaves the library its own.
kerf_find_library(sentencepiece sentencepiece_processor.h)
file(STRINGS ${sentencepiece_LIBRARY} shared_protobuf REGEX "^libprotobuf(-lite)?\\.so" LIMIT_COUNT 1)
if(shared_protobuf) # as conda-forge's has
  return()
endif()
find_library(protobuf_ARCHIVE libprotobuf.a REQUIRED)
foreach(location IMPORTED_LOCATION IMPORTED_LOCATION_DEBUG IMPORTED_LOCATION_RELEASE)
  set_target_properties(protobuf::libprotobuf PROPERTIES ${location} ${protobuf_ARCHIVE})
endforeach()
set(exports ${PROJECT_BINARY_DIR}/hide-protobuf.map)
file(CONFIGURE OUTPUT ${exports} CONTENT "{ local: *6google8protobuf*; };\n")
set(hiding --version-script=${exports},--exclude-libs,libprotobuf.a)  # mold heeds only the second
set_target_properties(sentencepiece::sentencepiece PROPERTIES
  INTERFACE_LINK_OPTIONS "LINKER:--whole-archive,${protobuf_ARCHIVE},--no-whole-archive,${hiding}"
  INTERFACE_LINK_LIBRARIES ZLIB::ZLIB)

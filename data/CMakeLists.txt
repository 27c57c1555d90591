kerf_folder(data
  EXCEPT ^arrow/
  USES core proto
  LIBRARIES nlohmann_json::nlohmann_json pcre2-8::pcre2-8 sentencepiece::sentencepiece utf8proc::utf8proc ZLIB::ZLIB
            rapidjson::rapidjson zstd::zstd Threads::Threads)
kerf_embed(kerf_data render_chat examples/render_chat.py)
if(KERF_HAS_ARROW)
  add_subdirectory(arrow)
endif()

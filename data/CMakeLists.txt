kerf_folder(data
  SOURCES blend.cpp corpus.cpp data_files.cpp dataset.cpp megatron_index.cpp samples.cpp steady_file.cpp token_file.cpp

          text/archives.cpp text/batch_reader.cpp text/encode_documents.cpp text/json_line.cpp
          text/megatron_writer.cpp text/output_lock.cpp text/prepare.cpp text/text_stream.cpp
          text/utf8.cpp

          tokenizer/added_tokens.cpp tokenizer/byte_level_bpe.cpp tokenizer/merges.cpp tokenizer/text_splitter.cpp
          tokenizer/tokenizer.cpp tokenizer/tokenizer_json.cpp
  USES core proto
  LIBRARIES nlohmann_json::nlohmann_json pcre2-8::pcre2-8 sentencepiece::sentencepiece utf8proc::utf8proc ZLIB::ZLIB
            rapidjson::rapidjson zstd::zstd Threads::Threads)

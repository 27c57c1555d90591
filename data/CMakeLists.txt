kerf_folder(data
  SOURCES blend.cpp corpus.cpp data_files.cpp dataset.cpp digest.cpp file_kinds.cpp megatron_index.cpp npy_header.cpp
          prepared_record.cpp samples.cpp side_files.cpp steady_file.cpp token_file.cpp

          text/archives.cpp text/batch_reader.cpp text/encode_documents.cpp text/json_array.cpp text/json_line.cpp
          text/json_shape.cpp text/megatron_writer.cpp text/output_lock.cpp text/prepare.cpp text/table.cpp
          text/text_stream.cpp text/utf8.cpp

          tokenizer/added_tokens.cpp tokenizer/bpe_model.cpp tokenizer/bpe_tokenizer.cpp tokenizer/characters.cpp
          tokenizer/exported_tokenizer.cpp tokenizer/json_component.cpp tokenizer/json_document.cpp
          tokenizer/json_steps.cpp tokenizer/known_patterns.cpp tokenizer/merges.cpp tokenizer/normal_forms.cpp
          tokenizer/pattern.cpp tokenizer/regex_syntax.cpp tokenizer/rewriters.cpp tokenizer/seam.cpp
          tokenizer/sentencepiece_json.cpp tokenizer/sentencepiece_model.cpp tokenizer/settings.cpp
          tokenizer/splitters.cpp tokenizer/step.cpp tokenizer/token_decoder.cpp tokenizer/tokenizer.cpp
          tokenizer/tokenizer_json.cpp tokenizer/vocabulary.cpp tokenizer/word_cache.cpp
  USES core proto
  LIBRARIES nlohmann_json::nlohmann_json pcre2-8::pcre2-8 sentencepiece::sentencepiece utf8proc::utf8proc ZLIB::ZLIB
            rapidjson::rapidjson zstd::zstd csv::csv Threads::Threads)

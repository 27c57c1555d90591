# kerf_embed_commit(TARGET) gives it kerf::embedded::commit(). Every build asks git anew, and a new answer costs one
# small file and a link.
function(kerf_embed_commit target)
  set(answer ${PROJECT_BINARY_DIR}/generated/commit.txt)
  add_custom_target(kerf_commit
    COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUTPUT=${answer} -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    BYPRODUCTS ${answer}
    COMMENT "Finding the commit"
    VERBATIM)
  add_dependencies(${target} kerf_commit)
  kerf_embed(${target} commit ${answer})
endfunction()

if(CMAKE_SCRIPT_MODE_FILE)
  set(commit "$Format:%H$") # `git archive` fills this in
  # By its path, or git would answer for a repository that the sources were only unpacked in.
  set(git git --no-optional-locks --git-dir=${SOURCE}/.git --work-tree=${SOURCE})
  execute_process(COMMAND ${git} rev-parse --verify HEAD
    RESULT_VARIABLE status OUTPUT_VARIABLE head OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(status EQUAL 0)
    set(commit ${head})
    execute_process(COMMAND ${git} status --porcelain --untracked-files=no OUTPUT_VARIABLE changes ERROR_QUIET)
    if(changes)
      string(APPEND commit ", with changes")
    endif()
  elseif(NOT commit MATCHES "^[0-9a-f]+$")
    set(commit unknown)
  endif()
  file(WRITE ${OUTPUT}.new "${commit}")
  file(COPY_FILE ${OUTPUT}.new ${OUTPUT} ONLY_IF_DIFFERENT)
endif()

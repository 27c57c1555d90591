# shellcheck shell=bash
# Completion for bash. `kerf --complete WORD...` knows the commands, flags, config keys and their words.

_kerf() {
  # Bash has cut the line at = and : too. Join what no blank parts, up to the cursor.
  local rest=${COMP_LINE:0:COMP_POINT} words=() word i
  for ((i = 0; i <= COMP_CWORD; ++i)); do
    [[ $i != 0 && $rest != [[:space:]]* ]] || words+=('')
    rest=${rest#"${rest%%[![:space:]]*}"}
    word=${COMP_WORDS[i]}
    ((i < COMP_CWORD)) || word=$rest
    words[-1]+=$word
    rest=${rest#"$word"}
  done

  mapfile -t COMPREPLY < <("${1/#\~\//$HOME/}" --complete "${words[@]:1}" 2>/dev/null)
  # Only $2, the end of the last word, is replaced.
  local kept=${words[-1]%"$2"}
  COMPREPLY=("${COMPREPLY[@]#"$kept"}")
  if [[ ${#COMPREPLY[@]} == 1 && ${COMPREPLY[0]} == *[.=] ]]; then compopt -o nospace; fi
}

complete -o default -F _kerf kerf

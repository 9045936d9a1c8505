# What a Bash kernel defines before its first step. It is written to hold under any options that a step sets.
# The kernel has set __sr_folder, its own folder, and __sr_scripts, the folder of the step's script.

declare -A __sr_given=() __sr_hidden=() __sr_exported=()
__sr_on_exit=

# Sets the variable $1 to $__sr_value until it is withdrawn. $2 is -x if it is to be exported, or else +x.
__sr_give() {
  [[ -v $1 ]] && __sr_hidden[$1]=${!1} && [[ ${!1@a} == *x* ]] && __sr_exported[$1]=1
  __sr_given[$1]=$__sr_value
  builtin declare -g "$2" "$1"
  builtin printf -v "$1" %s "$__sr_value"
}

# Gives $1 back the value that it had, unless a step has made the variable its own.
__sr_withdraw() {
  if [[ -v $1 && ${!1} == "${__sr_given[$1]}" ]]; then
    builtin unset -v "$1"
    [[ ${__sr_hidden[$1]+set} ]] && builtin printf -v "$1" %s "${__sr_hidden[$1]}"
    [[ ${__sr_exported[$1]} ]] && builtin export "$1"
  fi
  builtin unset -v "__sr_given[$1]" "__sr_hidden[$1]" "__sr_exported[$1]"
}

# Bash names a script in its messages as it was sourced, so that is done from the script's own folder.
__sr_leave() {
  __sr_cwd=$PWD __sr_old_cwd=$OLDPWD
  builtin cd "$__sr_scripts"
  builtin shopt -u sourcepath
}

__sr_enter() {
  [[ $__sr_cwd ]] || return 0
  builtin cd "$__sr_cwd" 2>/dev/null || builtin cd "$__sr_first_cwd"
  OLDPWD=$__sr_old_cwd __sr_cwd=
  builtin shopt -s sourcepath
}

# A step's EXIT trap runs when that step ends. The shell's own must stay in place, to save the state.
trap() {
  builtin trap "$@" || return
  ((BASH_SUBSHELL == 0)) || return 0
  builtin eval "builtin set -- $(builtin trap -p EXIT)"
  [[ ${3-} == *__sr_exit* ]] || __sr_on_exit=${3-}
  __sr_set_exit_trap
}

__sr_set_exit_trap() {
  builtin trap '{ __sr_status=$?; builtin set +euxv; } 2>/dev/null; __sr_exit' EXIT
}

__sr_return() {
  return "$1"
}

__sr_run_exit_trap() {
  local __sr_command=$__sr_on_exit
  __sr_on_exit=
  __sr_return "$__sr_status"
  builtin eval "$__sr_command"
}

# The step has come to its end. The options that say how a script fails are each step's own.
__sr_finish() {
  __sr_enter
  __sr_run_exit_trap
  builtin set +ET +o pipefail
  builtin trap - ERR DEBUG RETURN
  builtin trap '{ builtin exit 130; } 2>/dev/null' INT
  builtin printf '%s\n\0' "$__sr_status" >>"$__sr_folder/reports"
}

# The step has ended the shell: by `exit`, under `set -e` or `set -u`, or on SIGINT. The kernel is given code
# that brings the state into a new one.
__sr_exit() {
  builtin trap '' INT
  builtin trap - ERR DEBUG RETURN
  __sr_enter
  # An `exit` in the step's trap would end the shell on the spot.
  exit() { __sr_status=${1-$?}; __sr_report_state; }
  __sr_run_exit_trap
  __sr_report_state
}

__sr_report_state() {
  builtin unset -f exit
  builtin set +aeuxvET +o pipefail
  { builtin printf '%s\n' "$((__sr_status & 255))"; __sr_print_state; builtin printf '\0'; } \
    >>"$__sr_folder/reports" 2>/dev/null
  builtin exit
}

__sr_print_state() {
  builtin shopt -p
  builtin shopt -po
  builtin umask -p
  builtin printf 'builtin cd %q\n' "$PWD"
  builtin mapfile -t __sr_names < <(builtin compgen -A variable; builtin compgen -A arrayvar)
  for __sr_name in "${__sr_names[@]}"; do
    case $__sr_name in
      BASH | BASH_* | BASHOPTS | BASHPID | COMP_WORDBREAKS | DIRSTACK | EPOCH* | EUID | FUNCNAME | GROUPS) ;;
      HISTCMD | LINENO | PIPESTATUS | PPID | PWD | RANDOM | SHELLOPTS | SHLVL | SRANDOM | UID | _) ;;
      __sr_name | __sr_names | __sr_command) ;;
      *) __sr_print_global ;;
    esac
  done
  builtin declare -f
  builtin alias -p
}

# The shell may have ended inside a function, whose local variables hide the session's. Only a global one takes
# the mark -t, and each `unset` uncovers the variable below.
__sr_print_global() {
  builtin declare -gt "$__sr_name"
  until [[ -R $__sr_name || ${!__sr_name@a} == *t* || ! -v $__sr_name ]]; do
    builtin unset -v "$__sr_name" || break
  done
  builtin declare -g +t "$__sr_name"
  builtin declare -p "$__sr_name"
}

__sr_first_cwd=$PWD
__sr_set_exit_trap
builtin trap '{ builtin exit 130; } 2>/dev/null' INT

# Serves the agent's shell. A request is a mark and a command, each ended by a NUL. The answer is the command's output,
# then the mark, three digits of exit status, the mark and a dot. Any byte stops a running command.
#
# Each command gets a bash and a process group of its own, so `exit`, `exec`, `set -e` and a timeout end only that.
# What persists goes through a file in memory. Waiting and stopping use builtins, which work when nothing can fork.

IFS= read -rd '' __prelude <<'END'
__save() (
  set +aeuvx; IFS=$'\n'; shopt -s extglob
  own='BASH*|COMP_*|EPOCH*|*RANDOM|*UID|PPID|GROUPS|DIRSTACK|FUNCNAME|PIPESTATUS|HISTCMD|LINENO|SECONDS|SHLVL|SHELLOPTS'
  { declare -p $(compgen -v -X "@($own|IFS|PWD|own|_|__command|__prelude)"); declare -f; declare -Fx; alias -p; umask -p
    printf '__old=%q; cd -- %q || cd /; OLDPWD=$__old; unset __old\n' "$OLDPWD" "$PWD"
  } >/dev/shm/.shell
)
shopt -s expand_aliases extglob
[[ -s /dev/shm/.shell ]] && . /dev/shm/.shell 2>/dev/null
trap '{ [[ ${__saved-} ]] || __save; } 2>/dev/null' EXIT
IFS= read -rd '' __command
exec </dev/null
END
# The second save is for a command that has set a trap of its own.
__line='IFS= read -rd "" __prelude; eval "$__prelude"; eval "$__command"; '
__line+='{ set -- $?; __save; __saved=1; exit $1; } 2>/dev/null'

exec 2>/dev/null 3<> <(:)
wait $!
set -m
while IFS= read -rd '' __mark; do
  [[ $__mark ]] || continue  # a stop
  IFS= read -rd '' __request
  if [[ $__mark == leave ]]; then
    # Jobs write to this process's stdout, so it stays as long as there are any.
    kill -0 -1 || exit 0
    printf %s "$__request"
    while read -rn 99; do :; done
    exit 0
  fi
  # Once there is a state it is the whole environment, so that `unset` lasts too.
  [[ -s /dev/shm/.shell ]] && __clean=-c || __clean=
  exec $__clean -a bash "$BASH" -c "$__line" < <(printf '%s\0%s\0' "$__prelude" "$__request") 2>&1 3<&- &
  __job=$!
  while kill -0 $__job; do
    read -t 0 && kill -KILL -- -$__job
    read -t 0.01 -u 3  # sleeps
  done
  wait $__job
  printf '%s%03d%s.' "$__mark" $? "$__mark"
done

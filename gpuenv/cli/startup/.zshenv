# Read by `gpuenv shell` through ZDOTDIR, which it gives back so that the user's files follow.
if (( ${+GPUENV_SHELL_ZDOTDIR} )); then
    export ZDOTDIR=$GPUENV_SHELL_ZDOTDIR
    unset GPUENV_SHELL_ZDOTDIR
else
    unset ZDOTDIR
fi
if [[ -f ${ZDOTDIR:-$HOME}/.zshenv ]]; then source "${ZDOTDIR:-$HOME}/.zshenv"; fi

# Runs once, before the first prompt: after every start-up file.
_gpuenv_activate() {
    precmd_functions=("${(@)precmd_functions:#_gpuenv_activate}")
    eval "$("$GPUENV_SHELL_PYTHON" -P -m gpuenv env -q --frozen --ignore-host --format zsh \
        --project "$GPUENV_SHELL_PROJECT" --target "$GPUENV_SHELL_TARGET")"
    PS1="(gpuenv) ${PS1#\(gpuenv\) }"
}
precmd_functions+=(_gpuenv_activate)

# Read by `gpuenv shell` after the user's configuration.
$GPUENV_SHELL_PYTHON -P -m gpuenv env -q --frozen --ignore-host --format fish \
    --project $GPUENV_SHELL_PROJECT --target $GPUENV_SHELL_TARGET | source

if functions --query fish_prompt
    functions --copy fish_prompt _gpuenv_prompt
    function fish_prompt
        set --local lines (_gpuenv_prompt) # first, so that it sees the last command's status
        printf '(gpuenv) '
        string join -- \n $lines
    end
end

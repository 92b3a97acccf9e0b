# Read by `gpuenv shell` after the user's profile.
& $env:GPUENV_SHELL_PYTHON -P -m gpuenv env -q --frozen --ignore-host --format powershell `
    --project $env:GPUENV_SHELL_PROJECT --target $env:GPUENV_SHELL_TARGET | Invoke-Expression

$global:GpuenvPrompt = $function:prompt
function global:prompt { "(gpuenv) $(& $global:GpuenvPrompt)" }

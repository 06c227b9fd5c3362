# Stops Berth and its pods, and removes its executables. The config file and the pods' data are retained.
#Requires -RunAsAdministrator
$ErrorActionPreference = 'Stop'
$dir = Join-Path $env:ProgramFiles 'Berth'
$agent = Join-Path $dir 'core_plugin.exe'
if (-not (Test-Path -LiteralPath $agent)) { exit 0 }

& $agent service uninstall
if ($LASTEXITCODE -ne 0) { exit $LASTEXITCODE }

$key = [Microsoft.Win32.Registry]::LocalMachine.OpenSubKey('SYSTEM\CurrentControlSet\Control\Session Manager\Environment', $true)
$entries = $key.GetValue('Path', '', 'DoNotExpandEnvironmentNames') -split ';' | Where-Object { $_ -ne $dir }
$key.SetValue('Path', ($entries -join ';'), 'ExpandString')

# The supervisor exits when it has no pods. Wait for that before deleting the executables.
Get-Process -Name 'core_plugin*' | Where-Object { $_.Path -like "$dir\*" } | Wait-Process -Timeout 30 -ErrorAction SilentlyContinue
Get-ChildItem -LiteralPath $dir -File | Where-Object { $_.Name -match '^(core_plugin\.exe|berth\.exe|berth-package|uninstall\.ps1)' } | Remove-Item -Force
if (-not (Get-ChildItem -LiteralPath $dir -Force)) { Remove-Item -LiteralPath $dir }

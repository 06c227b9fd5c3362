# Installs or upgrades Berth from the executables in this script's directory, and starts it.
#Requires -RunAsAdministrator
$ErrorActionPreference = 'Stop'
$dir = Join-Path $env:ProgramFiles 'Berth'
New-Item -ItemType Directory -Force -Path $dir | Out-Null

# A running executable can be renamed but not replaced. Delete the old copies that are no longer in use.
Get-ChildItem -LiteralPath $dir -Filter '*.old-*' | Remove-Item -Force -ErrorAction SilentlyContinue
foreach ($name in 'core_plugin.exe', 'berth.exe', 'uninstall.ps1') {
  $target = Join-Path $dir $name
  Copy-Item -LiteralPath (Join-Path $PSScriptRoot $name) -Destination "$target.new" -Force
  if (Test-Path -LiteralPath $target) {
    Move-Item -LiteralPath $target -Destination "$target.old-$([guid]::NewGuid().ToString('N'))"
  }
  Move-Item -LiteralPath "$target.new" -Destination $target
}

# Edit Path in the registry, because the Environment class would expand the variables in its other entries.
$key = [Microsoft.Win32.Registry]::LocalMachine.OpenSubKey('SYSTEM\CurrentControlSet\Control\Session Manager\Environment', $true)
$path = $key.GetValue('Path', '', 'DoNotExpandEnvironmentNames')
if (($path -split ';') -notcontains $dir) {
  $key.SetValue('Path', "$($path.TrimEnd(';'));$dir", 'ExpandString')
}

& (Join-Path $dir 'core_plugin.exe') service install
exit $LASTEXITCODE

# Berth's installer. `berth bootstrap` replaces it up to its last line, so add your own commands only after that line.
#
# It installs the package at the gs:// or https:// URL in the metadata key berth-package: a .zip, a .goo, or a SHA256SUMS
# file that lists a .zip. The URL may end with #sha256=HEX. The result is in the guest attribute berth/install.
$ErrorActionPreference = 'Stop'
$ProgressPreference = 'SilentlyContinue'
Add-Type -AssemblyName System.Net.Http
[Net.ServicePointManager]::SecurityProtocol = [Net.ServicePointManager]::SecurityProtocol -bor [Net.SecurityProtocolType]::Tls12

$metadataHost = if ($env:GCE_METADATA_HOST) { $env:GCE_METADATA_HOST } else { 'metadata.google.internal' }
$metadataUrl = "http://$metadataHost/computeMetadata/v1"
$metadataClient = [Net.Http.HttpClient]::new([Net.Http.HttpClientHandler]@{ UseProxy = $false })
$metadataClient.Timeout = [TimeSpan]::FromSeconds(10)
$metadataClient.DefaultRequestHeaders.Add('Metadata-Flavor', 'Google')
$installDir = Join-Path $env:ProgramFiles 'Berth'
$installedIdFile = Join-Path $installDir 'berth-package'
$powershell = (Get-Process -Id $PID).Path
# An IAM grant can take more than 7 minutes to propagate.
$retryTimeout = 600
$package = ''
$reported = ''

# A TimeoutException is a failure that a retry may fix. Any other exception is permanent.
function New-TransientError($message) { [TimeoutException]::new($message) }

# Calls $action until it throws no transient error, for at most $timeout seconds. It calls $onRetry before each delay.
function Invoke-WithRetry($action, $onRetry = {}, $timeout = $retryTimeout) {
  $stopwatch = [Diagnostics.Stopwatch]::StartNew()
  $totalDelay = 0
  for ($delay = 1; ; $delay = [Math]::Min($delay * 2, 15)) {
    try { return & $action } catch [TimeoutException] {
      if ([Math]::Max($totalDelay, $stopwatch.Elapsed.TotalSeconds) -ge $timeout) { throw }
      & $onRetry $_.Exception.Message
    }
    Start-Sleep -Seconds $delay
    $totalDelay += $delay
  }
}

# Returns the value at $path, or the empty string if the path does not exist.
function Read-Metadata($path) {
  $status = 0
  try {
    $response = $metadataClient.GetAsync("$metadataUrl/$path").GetAwaiter().GetResult()
    $status = [int]$response.StatusCode
  } catch { Write-Verbose $_ }
  if ($status -eq 404) { return '' }
  if ($status -ne 200) { throw (New-TransientError "cannot read $path from the metadata server (HTTP $status)") }
  [Text.Encoding]::UTF8.GetString($response.Content.ReadAsByteArrayAsync().Result)
}

# Logs the state, and writes it to the guest attribute. A VM may write only 10 times a minute, so a repeated report is
# skipped. The query of a signed URL is a credential, and is omitted.
function Write-State($state, $message = '') {
  if ("$state $message" -eq $script:reported) { return }
  $script:reported = "$state $message"
  Write-Host "berth-package: $state $message"
  $time = [DateTime]::UtcNow.ToString('s') + 'Z'
  $json = @{ state = $state; package = $script:package -replace '[?#].*'; message = $message; time = $time } | ConvertTo-Json -Compress
  foreach ($delay in 1, 2, 4) {
    try {
      $content = [Net.Http.StringContent]::new($json)
      $status = [int]$metadataClient.PutAsync("$metadataUrl/instance/guest-attributes/berth/install", $content).Result.StatusCode
      if ($status -ne 429 -and $status -lt 500) { return }
    } catch { Write-Verbose $_ }
    Start-Sleep -Seconds $delay
  }
}

# Downloads $url to the file $path. If $expectedSum is not empty, it is the expected SHA-256.
function Save-Url($url, $path, $expectedSum) {
  $name = $url -replace '\?.*'
  $hint = ''
  $client = [Net.Http.HttpClient]::new()
  $client.Timeout = [TimeSpan]::FromMinutes(5)
  if ($url.StartsWith('gs://')) {
    $token = Read-Metadata 'instance/service-accounts/default/token'
    if ($token) { $client.DefaultRequestHeaders.Add('Authorization', 'Bearer ' + ($token | ConvertFrom-Json).access_token) }
    $url = 'https://storage.googleapis.com/' + $url.Substring('gs://'.Length).Replace('+', '%2B')
    $hint = '; the VM needs a service account with roles/storage.objectViewer on the bucket, and a storage scope'
  }
  try { $response = $client.GetAsync($url).GetAwaiter().GetResult() } catch {
    throw (New-TransientError "cannot download ${name}: $($_.Exception.GetBaseException().Message)")
  }
  $status = [int]$response.StatusCode
  $message = "cannot download ${name}: HTTP $status"
  if ($status -in 401, 403) { throw (New-TransientError "$message$hint") }
  if ($status -in 408, 429 -or $status -ge 500) { throw (New-TransientError $message) }
  if ($status -ne 200) { throw $message }
  [IO.File]::WriteAllBytes($path, $response.Content.ReadAsByteArrayAsync().Result)
  $actualSum = (Get-FileHash -Algorithm SHA256 -LiteralPath $path).Hash.ToLowerInvariant()
  if ($expectedSum -and $actualSum -ne $expectedSum) { throw "${name}: SHA-256 mismatch: expected $expectedSum, got $actualSum" }
}

# Runs a program. If it fails, the exception has the end of its output.
function Invoke-Step($program) {
  $ErrorActionPreference = 'Continue' # Otherwise Windows PowerShell throws at the first line on standard error.
  $global:LASTEXITCODE = 1
  $output = & $program @args 2>&1 | ForEach-Object { "$_" }
  $output | Write-Host
  if ($LASTEXITCODE -ne 0) { throw "the installation failed: $(($output | Select-Object -Last 5) -join ' ')" }
}

# Installs the package, unless it is installed already. Each attempt reads the key again, so a corrected value takes effect.
function Install-Package($tempDir) {
  $value = Read-Metadata 'instance/attributes/berth-package'
  if (-not $value) { $value = Read-Metadata 'project/attributes/berth-package' }
  $script:package = $value -replace '\s'
  if (-not $script:package) { throw 'the metadata key berth-package is not set' }
  $packageId = [Convert]::ToBase64String([Security.Cryptography.SHA256]::Create().ComputeHash([Text.Encoding]::UTF8.GetBytes($script:package)))
  $isInstalled = (Test-Path -LiteralPath (Join-Path $installDir 'core_plugin.exe')) -and (Test-Path -LiteralPath $installedIdFile)
  if ($isInstalled -and [IO.File]::ReadAllText($installedIdFile) -ceq $packageId) { return }
  if (-not $script:reported) { Write-State Installing }

  if ($script:package -cnotmatch '^(?<url>(gs|https)://[^#]+)(#sha256=(?<sum>[0-9a-fA-F]{64}))?$') {
    throw 'berth-package: expected a gs:// or https:// URL, optionally followed by #sha256= and 64 hex digits'
  }
  $url = $Matches['url']
  $expectedSum = $Matches['sum']
  $name = $url -replace '\?.*'
  if ($name.EndsWith('/SHA256SUMS')) {
    $index = Join-Path $tempDir 'index'
    Save-Url $url $index $expectedSum
    $suffix = if ($env:PROCESSOR_ARCHITECTURE -eq 'ARM64') { '_windows_arm64.zip' } else { '_windows_amd64.zip' }
    $line = [IO.File]::ReadAllLines($index) | Where-Object { $_.EndsWith($suffix) } | Select-Object -First 1
    if (-not $line) { throw "$name lists no package for this VM; expected a name that ends with $suffix" }
    $expectedSum, $fileName = $line -split '\s+', 2
    $name = ($name -replace '[^/]+$') + $fileName
    $url = $name
  }
  if ($name -notmatch '\.(zip|goo)$') { throw "$name is not a .zip, a .goo or a SHA256SUMS file" }
  $file = Join-Path $tempDir "berth$($Matches[0])"
  Save-Url $url $file $expectedSum
  if ($file.EndsWith('.goo')) {
    Invoke-Step googet -noconfirm install $file
  } else {
    Expand-Archive -LiteralPath $file -DestinationPath $tempDir -Force
    Invoke-Step $powershell -NoProfile -ExecutionPolicy Bypass -File (Join-Path $tempDir 'install.ps1')
  }
  [IO.File]::WriteAllText($installedIdFile, $packageId)
}

# Runs the script or program at $path, and sets $exitCode if it fails.
function Invoke-Script($path) {
  $ErrorActionPreference = 'Continue'
  if ($path.EndsWith('.ps1')) { & $powershell -NoProfile -ExecutionPolicy Unrestricted -File $path } else { & $path }
  if ($LASTEXITCODE -ne 0) { $script:exitCode = $LASTEXITCODE }
}

# Compute Engine skips the project's startup scripts if the instance has any. This function runs them if the installer, whose
# text is $ownText, is the instance's only one.
function Invoke-ProjectScripts($ownText, $tempDir) {
  if ($env:BERTH_IN_PROJECT_SCRIPT) { return }
  $env:BERTH_IN_PROJECT_SCRIPT = '1'
  $readScript = { param($level, $kind) Invoke-WithRetry { Read-Metadata "$level/attributes/windows-startup-script-$kind" } }
  $instanceText = ('ps1', 'cmd', 'bat', 'url' | ForEach-Object { & $readScript instance $_ }) -join ''
  if (($instanceText -replace '\s') -cne ($ownText -replace '\s')) { return }
  foreach ($kind in 'ps1', 'cmd', 'bat', 'url') {
    $value = & $readScript project $kind
    if (-not $value) { continue }
    $path = Join-Path $tempDir "project.$kind"
    if ($kind -eq 'url') {
      $url = $value.Trim() -replace '^https?://(storage\.googleapis|storage\.cloud\.google)\.com/([^?]+)$', 'gs://$2'
      $url = $url -replace '^https?://([^/]+)\.storage\.googleapis\.com/([^?]+)$', 'gs://$1/$2'
      $path += [IO.Path]::GetExtension(($url -replace '\?.*'))
      Invoke-WithRetry { Save-Url $url $path } -timeout 30
    } else {
      [IO.File]::WriteAllText($path, $value)
    }
    Invoke-Script $path
  }
}

$exitCode = 0
# Any user can create files in the system's temporary directory, so the download goes below Program Files.
$tempDir = (New-Item -ItemType Directory -Path (Join-Path $env:ProgramFiles "Berth-$([guid]::NewGuid().ToString('N'))")).FullName
try {
  try {
    Invoke-WithRetry { Install-Package $tempDir } { param($message) Write-State Retrying $message }
    Write-State Installed
  } catch {
    Write-State Failed $_.Exception.Message
    $exitCode = 1
  }
  # The text after the last line runs as a file of its own, with PowerShell's default settings.
  $ownText = [IO.File]::ReadAllText($PSCommandPath)
  $userText = ($ownText -split '(?m)^# Commands that you add below.*$', 2)[1]
  if ($userText.Trim()) {
    [IO.File]::WriteAllText((Join-Path $tempDir 'user.ps1'), $userText)
    Invoke-Script (Join-Path $tempDir 'user.ps1')
  } else {
    Invoke-ProjectScripts $ownText $tempDir
  }
} finally {
  Remove-Item -LiteralPath $tempDir -Recurse -Force -ErrorAction SilentlyContinue
}
exit $exitCode
# Commands that you add below run at every boot, after Berth is installed.

#!/bin/bash
# Berth's installer. `berth bootstrap` replaces it up to its last line, so add your own commands only after that line.
#
# It installs the package at the gs:// or https:// URL in the metadata key berth-package: a .deb, an .rpm, a .tar.gz, or a
# SHA256SUMS file that lists them. The URL may end with #sha256=HEX. The result is in the guest attribute berth/install.
metadata_url=http://${GCE_METADATA_HOST:-metadata.google.internal}/computeMetadata/v1
installed_id_file=/var/lib/google/berth-package
# Container-Optimized OS preserves this file across a reboot, but not the service unit in /etc.
cos_agent=/var/lib/google/libexec/berth/core_plugin
# An IAM grant can take more than 7 minutes to propagate.
retry_timeout=600
# A function returns 0, 1 for a permanent failure, or this code for a failure that a retry may fix. It sets error_message.
transient=75
error_message='' package='' reported=''

call_metadata() { curl --silent --noproxy '*' --max-time 10 --retry 3 --header 'Metadata-Flavor: Google' "${@:2}" "$metadata_url/$1"; }

# Sets metadata_value to the value at path $1, or to the empty string if the path does not exist.
read_metadata() {
  metadata_value=$(call_metadata "$1" --retry 0 --write-out '%{http_code}') || metadata_value=000
  case ${metadata_value: -3} in
    200) metadata_value=${metadata_value%200} ;;
    404) metadata_value='' ;;
    *) error_message="cannot read $1 from the metadata server (HTTP ${metadata_value: -3})" && return $transient ;;
  esac
}

escape_json() { printf %s "$1" | LC_ALL=C tr -c ' -~' ' ' | sed 's/["\]/\\&/g'; }

# Logs the state $1 with the message $2, and writes them to the guest attribute. A VM may write only 10 times a minute, so
# a repeated report is skipped. The query of a signed URL is a credential, and is omitted.
report_state() {
  [ "$1 $2" != "$reported" ] || return 0
  reported="$1 $2"
  echo "berth-package: $1${2:+: $2}" >&2
  local format='{"state":"%s","package":"%s","message":"%s","time":"%s"}' json
  printf -v json "$format" "$1" "$(escape_json "${package%%[?#]*}")" "$(escape_json "$2")" "$(date -u +%FT%TZ)"
  call_metadata instance/guest-attributes/berth/install --request PUT --data-binary "$json" --output /dev/null || true
}

# Downloads the URL $1 to the file $2. If $3 is not empty, it is the expected SHA-256.
download_file() {
  local url=$1 name=${1%%\?*} config='' hint='' status curl_status actual_sum
  if [[ $url == gs://* ]]; then
    read_metadata instance/service-accounts/default/token || return
    [[ ! $metadata_value =~ \"access_token\":\ *\"([^\"]+) ]] || config="header = \"Authorization: Bearer ${BASH_REMATCH[1]}\""
    url=${url//+/%2B}
    url=https://storage.googleapis.com/${url#gs://}
    hint="; the VM needs a service account with roles/storage.objectViewer on the bucket, and a storage scope"
  fi
  url=${url//\\/%5C}
  url=${url// /%20}
  # Pass the URL and the token on standard input, because other users can read the command line.
  status=$(printf 'url = "%s"\n%s\n' "${url//\"/%22}" "$config" | curl --config - --silent --fail --globoff --location \
    --proto-redir =https --connect-timeout 20 --speed-limit 1024 --speed-time 60 --output "$2" --write-out '%{http_code}')
  curl_status=$?
  case $curl_status:$status in
    0:*) ;;
    22:40[13]) error_message="cannot download $name: HTTP $status$hint" && return $transient ;;
    22:408 | 22:429 | 22:5*) error_message="cannot download $name: HTTP $status" && return $transient ;;
    22:*) error_message="cannot download $name: HTTP $status" && return 1 ;;
    *) error_message="cannot download $name: curl exit code $curl_status; check the VM's route to that host" && return $transient ;;
  esac
  actual_sum=$(sha256sum <"$2" | cut -c1-64)
  [ -z "${3:-}" ] || [ "$actual_sum" = "$3" ] || { error_message="$name: SHA-256 mismatch: expected $3, got $actual_sum" && return 1; }
}

is_installed() { [ -x /usr/bin/berth ] || [ -x /usr/local/bin/berth ] || [ -x "$cos_agent" ] || [ -e /etc/berth/installed.json ]; }

# Prints the file name suffixes of the packages that this VM can install, the preferred one first.
list_package_suffixes() {
  local machine arch
  machine=$(uname -m)
  arch=${machine/x86_64/amd64}
  arch=${arch/aarch64/arm64}
  # A tarball installation is upgraded with a tarball.
  if [ -x /usr/libexec/berth/core_plugin ] || ! { is_installed || grep -qsE '^ID="?cos"?$' /etc/os-release; }; then
    if command -v apt-get >/dev/null; then echo "_$arch.deb"; elif command -v rpm >/dev/null; then echo ".$machine.rpm"; fi
  fi
  echo "_linux_$arch.tar.gz"
}

# Replaces url and expected_sum with those of this VM's package in the index file $1.
select_package() {
  local suffix suffixes sum name
  suffixes=$(list_package_suffixes)
  for suffix in $suffixes; do
    while read -r sum name; do
      [[ $name == *"$suffix" ]] || continue
      url=${url%%\?*}
      url=${url%/*}/$name
      expected_sum=$sum
      return 0
    done <"$1"
  done
  error_message="${url%%\?*} lists no package for this VM; expected a name that ends with ${suffixes//$'\n'/ or }"
  return 1
}

# Runs a command. If it fails, error_message gets the end of its output.
run_step() {
  local output
  output=$("$@" 2>&1 </dev/null) && { [ -z "$output" ] || echo "$output"; return 0; }
  echo "$output" >&2
  error_message="$1 failed: $(tail -n 5 <<<"$output" | tail -c 1000)"
  return 1
}

# Installs the package file $1. The container runtime comes from the system's repositories, which may be unavailable.
install_file() {
  case $1 in
    *.deb)
      local apt_install=(apt-get install -qq --yes --allow-downgrades -o DPkg::Lock::Timeout=300 "$1")
      local -x DEBIAN_FRONTEND=noninteractive
      apt-get update -qq || echo "berth-package: apt-get update failed; using the existing package lists" >&2
      run_step "${apt_install[@]}" --download-only || return $transient
      run_step "${apt_install[@]}"
      ;;
    *.rpm)
      if command -v zypper >/dev/null; then
        run_step zypper --non-interactive install --download-only --allow-unsigned-rpm --oldpackage "$1" || return $transient
        run_step zypper --non-interactive install --allow-unsigned-rpm --oldpackage "$1"
      else
        run_step dnf install --assumeyes --downloadonly "$1" || return $transient
        run_step dnf install --assumeyes "$1"
      fi
      ;;
    *) run_step tar --extract --gzip --strip-components=1 --directory "${1%/*}" --file "$1" && run_step sh "${1%/*}/install.sh" ;;
  esac
}

# Downloads the package to the directory $1, and installs it.
download_and_install() {
  local url=${package%%#*} expected_sum='' name
  local pattern='^(gs|https)://[^#]+(#sha256=([0-9a-fA-F]{64}))?$'
  if [[ ! $package =~ $pattern ]]; then
    error_message="berth-package: expected a gs:// or https:// URL, optionally followed by #sha256= and 64 hex digits"
    return 1
  fi
  expected_sum=${BASH_REMATCH[3],,}
  if [[ ${url%%\?*} == */SHA256SUMS ]]; then
    download_file "$url" "$1/index" "$expected_sum" && select_package "$1/index" || return
  fi
  case ${url%%\?*} in
    *.deb) name=berth.deb ;;
    *.rpm) name=berth.rpm ;;
    *.tar.gz) name=berth.tar.gz ;;
    *) error_message="${url%%\?*} is not a .deb, an .rpm, a .tar.gz or a SHA256SUMS file" && return 1 ;;
  esac
  download_file "$url" "$1/$name" "$expected_sum" && install_file "$1/$name"
}

# Installs the package, unless it is installed already. Each attempt reads the key again, so a corrected value takes effect.
try_install() {
  local package_id temp_dir status
  read_metadata instance/attributes/berth-package || return
  [ -n "$metadata_value" ] || read_metadata project/attributes/berth-package || return
  package=${metadata_value//[[:space:]]/}
  [ -n "$package" ] || { error_message="the metadata key berth-package is not set" && return 1; }
  package_id=$package
  [[ $package != *\?* ]] || package_id=$(sha256sum <<<"$package")
  if [ "$package_id" = "$(cat "$installed_id_file" 2>/dev/null)" ] && is_installed; then
    error_message=$start_error
    [ -z "$start_error" ]
    return
  fi
  [ -n "$reported" ] || report_state Installing ''
  temp_dir=$(mktemp -d) || { error_message="cannot create a temporary directory" && return 1; }
  download_and_install "$temp_dir"
  status=$?
  rm -rf "$temp_dir"
  [ $status -ne 0 ] || { mkdir -p "${installed_id_file%/*}" && echo "$package_id" >"$installed_id_file"; }
  return $status
}

get_uptime() { cut -d. -f1 /proc/uptime; }

# Repeats the command $2... while the last exit code, initially $1, is transient, for at most retry_timeout seconds. It calls
# on_retry before each delay.
retry_command() {
  local status=$1 delay=1 total_delay=0 deadline=$(($(get_uptime) + retry_timeout))
  while [ "$status" -eq $transient ] && [ $total_delay -lt $retry_timeout ] && [ "$(get_uptime)" -lt $deadline ]; do
    "$on_retry"
    sleep $delay
    total_delay=$((total_delay + delay))
    delay=$((delay < 8 ? delay * 2 : 15))
    "${@:2}"
    status=$?
  done
  return "$status"
}

report_retry() { report_state Retrying "$error_message"; }

# Retries the installation, whose first attempt returned $1, and reports the result.
finish_install() {
  on_retry=report_retry retry_command "$1" try_install && report_state Installed '' && return
  report_state Failed "$error_message"
  return 1
}

install_berth() {
  local status start_error=''
  # Start the installed version first, so that a failed upgrade does not leave the VM without its pods.
  [ ! -x "$cos_agent" ] || run_step "$cos_agent" service install || start_error=$error_message
  try_install
  status=$?
  if [ $status -eq $transient ] && is_installed; then
    # Some pods wait for this script to exit, so an upgrade is retried in the background.
    echo "berth-package: $error_message; retrying in the background" >&2
    { finish_install $status 2>&1 | logger --tag berth-package; } </dev/null &>/dev/null &
  else
    finish_install $status
  fi
}

# Runs the script file $1 with the interpreter in its first line, or with bash. The file may be on a noexec filesystem.
run_script() {
  local interpreter argument
  sed -i '/[^[:space:]]/,$!d' "$1"
  read -r interpreter argument < <(sed -n '1s/^[[:space:]]*#!//p' "$1")
  "${interpreter:-bash}" ${argument:+"$argument"} "$1"
}

# Like read_metadata, but retries during an outage.
wait_for_metadata() { read_metadata "$1" || on_retry=true retry_command $? read_metadata "$1"; }

# Compute Engine skips the project's startup scripts if the instance has any. This function runs them if the installer is the
# instance's only one. $1 is a temporary directory.
run_project_scripts() {
  local url status=0 storage_pattern='^https?://(([^/]+)\.)?(storage\.googleapis|storage\.cloud\.google)\.com/([^?]+)$'
  [ -z "${BERTH_IN_PROJECT_SCRIPT:-}" ] || return 0
  local -x BERTH_IN_PROJECT_SCRIPT=1
  wait_for_metadata instance/attributes/startup-script || return
  [ "$(tr -d '[:space:]' <<<"$metadata_value")" = "$(tr -d '[:space:]' <"$0")" ] || return 0
  wait_for_metadata instance/attributes/startup-script-url || return
  [ -z "$metadata_value" ] || return 0

  wait_for_metadata project/attributes/startup-script || return
  printf %s "$metadata_value" >"$1/startup-script"
  run_script "$1/startup-script" || status=$?
  wait_for_metadata project/attributes/startup-script-url || return
  url=${metadata_value//[[:space:]]/}
  [ -n "$url" ] || return $status
  [[ ! $url =~ $storage_pattern ]] || url=gs://${BASH_REMATCH[2]:+${BASH_REMATCH[2]}/}${BASH_REMATCH[4]}
  download_file "$url" "$1/startup-script-url" ||
    retry_timeout=30 on_retry=true retry_command $? download_file "$url" "$1/startup-script-url" ||
    { echo "startup-script-url: $error_message" >&2 && return 1; }
  run_script "$1/startup-script-url" && return $status
}

# Runs the text after the installer's last line or, if there is none, the project's scripts.
run_user_scripts() (
  temp_dir=$(mktemp -d) || exit
  trap 'rm -rf "$temp_dir"' EXIT
  sed '1,/^# Commands that you add below/d' "$0" >"$temp_dir/startup-script"
  if grep -q '[^[:space:]]' "$temp_dir/startup-script"; then run_script "$temp_dir/startup-script"; else run_project_scripts "$temp_dir"; fi
)

(install_berth)
install_status=$?
# If bash reads this script from a pipe, it continues with the commands below by itself.
if [ "${BASH_SOURCE[0]:-}" = "$0" ] && [ -f "$0" ]; then
  run_user_scripts && exit $install_status
  exit
fi
# Commands that you add below run at every boot, after Berth is installed.

# shellcheck shell=bash
# Prometheus and promtool. Sourced by scripts/setup.

install_prometheus() {
  if adopt prometheus 2.53 --version && adopt promtool 2.53 --version; then return; fi
  [[ $(debian_mirror) ]] || fail "install Prometheus 2.53 or later, with promtool"
  # Debian 12's own is older; trixie's binaries are Go and run on it.
  local program
  for program in prometheus promtool; do
    unpack_deb "$program" trixie
    link "${tools:?}/deb/$program/usr/bin/$program"
  done
}

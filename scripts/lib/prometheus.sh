# shellcheck shell=bash
# Prometheus and promtool. Sourced by scripts/setup.

install_prometheus() {
  if adopt prometheus 2.53 --version && adopt promtool 2.53 --version; then return; fi
  local program
  for program in prometheus promtool; do
    unpack_from_debian "$program" forky "usr/bin/$program" "$program" ||
      fail "install Prometheus 2.53 or later, with promtool"
  done
}

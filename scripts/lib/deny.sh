# shellcheck shell=bash
# cargo-deny, which holds the dependencies to deny.toml. Sourced by scripts/setup.

install_deny() {
  if adopt cargo-deny 0.19 --version; then return; fi
  conda_install cargo-deny=0.19.0 cargo-deny || fail "install cargo-deny 0.19 or later, or micromamba"
}

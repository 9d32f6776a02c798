# shellcheck shell=bash
# cargo-deny, which holds the dependencies to deny.toml. Sourced by scripts/setup.

install_deny() {
  if adopt cargo-deny 0.19 --version || conda_install cargo-deny cargo-deny=0.19.0; then return; fi
  # Without optimisation, since building it takes far longer than running it.
  CARGO_PROFILE_DEV_DEBUG=false cargo install --quiet --locked --debug --no-track --root "${tools:?}" \
    --target-dir "${scratch:?}" cargo-deny@0.22.3
}

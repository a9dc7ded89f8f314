#!/usr/bin/env bash
# Installs the missing dependencies on Debian or Ubuntu: system packages, and libtorch in .libtorch.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(
    build-essential pkg-config meson patchelf python3-pip python3-venv ffmpeg fonts-dejavu-core fonts-noto-core fonts-noto-cjk
    libgstreamer1.0-dev libgstreamer-plugins-base1.0-dev libpango1.0-dev libcairo2-dev
    gstreamer1.0-{tools,libav,x} gstreamer1.0-plugins-{base,good,bad,ugly}
)

if ! command -v cargo >/dev/null; then
    echo "Rust 1.100 or later is needed: install it from https://rustup.rs" >&2
    exit 1
fi

if command -v dpkg-query >/dev/null; then
    missing=()
    for package in "${packages[@]}"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
    done
    if [ ${#missing[@]} -gt 0 ]; then
        echo "Installing ${missing[*]}"
        as_root=$([ "$(id -u)" -eq 0 ] || echo sudo)
        $as_root apt-get update -qq
        $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
    fi
else
    echo "This is not Debian or Ubuntu, so install the equivalents of: ${packages[*]}" >&2
fi

scripts/libtorch.sh

#!/bin/sh
# install_packages.sh PYTHON [GOAL]
# Installs the Debian packages that make's GOAL lacks; elsewhere it names them.
set -eu
python=$1
goal=${2:-test}
missing=

need() {
    package=$1
    shift
    "$@" >/dev/null 2>&1 || missing="$missing $package"
}

has_library() { # A compiler prints the bare name of a library that it cannot find.
    test -e "$("$1" -print-file-name="$2")"
}

need python3-venv "$python" -c 'import ensurepip'
need python3-dev "$python" -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
need gcc cc --version
need libc6-dev sh -c 'echo "#include <stdio.h>" | cc -E -'
need gcc-arm-none-eabi arm-none-eabi-gcc --version
need libnewlib-arm-none-eabi has_library arm-none-eabi-gcc libc_nano.a
if [ "$goal" != demo ]; then
    need git git --version
    need gnss-sdr command -v gnss-sdr
    need qemu-system-arm command -v qemu-system-arm
    need cppcheck command -v cppcheck
    need g++ command -v g++
    need chromium command -v chromium
    need cmake command -v cmake
    need gcc-riscv64-unknown-elf command -v riscv64-unknown-elf-gcc
    need picolibc-riscv64-unknown-elf has_library riscv64-unknown-elf-gcc picolibc.specs
    need openocd command -v openocd
    need dfu-util command -v dfu-util
fi

if [ -n "$missing" ]; then
    if ! command -v apt-get >/dev/null; then
        echo "Please install what Debian calls:$missing" >&2
        exit 1
    fi
    echo "Installing:$missing"
    as_root=
    [ "$(id -u)" -eq 0 ] || as_root=sudo
    $as_root apt-get update -qq
    # shellcheck disable=SC2086 # A list of names.
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
fi

"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
    echo "fixguard needs Python 3.11 or later: run make PYTHON=python3.11" >&2
    exit 1
}

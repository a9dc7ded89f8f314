#!/usr/bin/env bash
# Installs libtorch in .libtorch, unless it exists or LIBTORCH is set. If CUDA is set, also installs
# the CUDA libraries (2.8 GB).
set -euo pipefail
cd "$(dirname "$0")/.."
[ -z "${LIBTORCH:-}" ] || exit 0

if [ -n "${CUDA:-}" ]; then
    expected_directory=nvidia/cudnn packages=(torch==2.11.0)
else
    # libtorch's CPU libraries link to the two NVIDIA packages.
    expected_directory=torch packages=(--no-deps torch==2.11.0 nvidia-cuda-runtime==13.0.96 nvidia-cuda-cupti==13.0.85)
fi
[ ! -d ".libtorch/$expected_directory" ] || exit 0

# Installs into .libtorch.part and renames it, so that .libtorch is never incomplete.
echo "Installing libtorch in .libtorch"
rm -rf .libtorch.part
PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check --no-compile \
    --target .libtorch.part "${packages[@]}"
rm -rf .libtorch
mv .libtorch.part .libtorch

#!/usr/bin/env bash
# The shared library exports exactly what the public headers declare, and links no loader.
set -euo pipefail

diff <(cat runtime/include/attnkit/*.h | grep '^AK_API' | grep -o 'ak_[a-z0-9_]*(' | tr -d '(' | sort) \
    <(nm --dynamic --defined-only --format=just-symbols "$ATTNKIT_LIBRARY" | sort)

needed=$(readelf --dynamic "$ATTNKIT_LIBRARY")
if grep -iE 'NEEDED.*(libvulkan|libOpenCL|clblast)' <<<"$needed"; then
    echo "the library must load on a machine without these" >&2
    exit 1
fi

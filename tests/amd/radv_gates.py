#!/usr/bin/env python3
"""Holds the loop over keys, as RADV compiles it, to a budget of work on local memory.

Standard input is what RADV_DEBUG=shaders prints while one plan for prefill is built.
"""

import re
import sys

STEP_WMMA = 64  # for 64 keys at a head size of 128
MOST_LOCAL_OPERATIONS = 350


def innermost_matrix_loop(listing: str) -> str:
    """A loop is the blocks from one to its last predecessor."""
    blocks = re.split(r"^BB\d+\n", listing, flags=re.MULTILINE)[1:]
    loops = []
    for index, block in enumerate(blocks):
        predecessors = [int(name) for name in re.findall(r"BB(\d+)", block.partition("\n")[0])]
        loops.append("".join(blocks[index : max(predecessors, default=-1) + 1]))
    return min((loop for loop in loops if "v_wmma" in loop), key=len, default="")


def main() -> None:
    listings = sys.stdin.read().split("After lowering to hw instructions")[1:]
    loop = max((innermost_matrix_loop(text.partition("After ")[0]) for text in listings), key=len)
    wmma = loop.count("v_wmma")
    local = len(re.findall(r"\bds_(?:read|write)", loop))
    narrow = len(re.findall(r"\bds_read_[ui]16", loop))
    print(f"the loop has {wmma} WMMA, {local} local operations and {narrow} loads of 16 bits")
    if not wmma or narrow or local * STEP_WMMA > MOST_LOCAL_OPERATIONS * wmma:
        sys.exit(f"it may have {MOST_LOCAL_OPERATIONS} for {STEP_WMMA} WMMA, and none of 16 bits")


if __name__ == "__main__":
    main()

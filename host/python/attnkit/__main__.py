"""The `attnkit` command: hands over to the C program that the package carries."""

import os
import signal
import subprocess
import sys

from attnkit._library import find_native


def main() -> None:
    if sys.platform == "win32":
        # There, exec would return to the shell at once and lose the exit status.
        sys.exit(subprocess.call([find_native("bin/attnkit.exe"), *sys.argv[1:]]))
    # Python ignores these, and exec would pass that on.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    command = str(find_native("bin/attnkit"))
    os.execv(command, [command, *sys.argv[1:]])


if __name__ == "__main__":
    main()

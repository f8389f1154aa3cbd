"""The `attnkit` command: hands over to the C program that the package carries."""

import os
import signal
import subprocess
import sys

from attnkit._library import find_native


def main() -> None:
    os.environ.setdefault("ATTNKIT_PYTHON", sys.executable)  # for --kernel
    if sys.platform == "win32":
        # The command hears Ctrl-C too, and must not be killed while it tidies up.
        signal.signal(signal.SIGINT, lambda _number, _frame: None)
        # There, exec would return to the shell at once and lose the exit status.
        status = subprocess.call([find_native("bin/attnkit.exe"), *sys.argv[1:]])
        sys.exit(status - 2**32 if status >= 2**31 else status)  # exit takes a signed number
    # Python ignores these, and exec would pass that on.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    command = str(find_native("bin/attnkit"))
    os.execv(command, [command, *sys.argv[1:]])


if __name__ == "__main__":
    main()

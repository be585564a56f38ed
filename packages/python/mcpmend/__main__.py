"""`python -m mcpmend` becomes the command `mcpmend`, whether or not that is on `PATH`."""

import os
import signal
import sys

from . import wrapper_path

program = wrapper_path().with_name("mcpmend")
# Python ignores these two, and a program that it becomes would go on ignoring them.
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
os.execv(program, [str(program), *sys.argv[1:]])

"""Runs a script as a 32-bit Python would seem to. The stand-in driver learns the width from the environment."""

import os
import runpy
import sys


def main(_directory, _bits):
    sys.maxsize = 2**31 - 1
    os.environ["STANDIN_BITS"] = "32"
    sys.argv = sys.argv[3:]  # after -I and -S
    runpy.run_path(sys.argv[0], run_name="__main__")

#!/usr/bin/env python3
"""ray job submit launch/sweep.py SWEEP [key=value ...]"""

import sys

from sfdist.cli import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))

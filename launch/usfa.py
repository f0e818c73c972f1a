#!/usr/bin/env python3
"""ray job submit launch/usfa.py [CONFIG] [key=value ...]"""

import sys

from sfdist.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

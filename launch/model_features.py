#!/usr/bin/env python3
"""ray job submit launch/model_features.py [CONFIG] [key=value ...]"""

import sys

from sfdist.cli import main

if __name__ == "__main__":
    sys.exit(main(["model-features", *sys.argv[1:]]))

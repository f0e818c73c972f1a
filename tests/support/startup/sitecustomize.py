"""Every Python that a test starts runs this first, as conftest.py puts its folder on the path.

Such a process spends most of its life on imports and on its exit, where the garbage collector would
go through all that torch has made, again and again.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)

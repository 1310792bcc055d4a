"""The product's settings, kept away from the developer's own state."""

import atexit
import os
import shutil
import tempfile

os.environ["TWINPATH_HOME"] = tempfile.mkdtemp(prefix="twinpath-tests-")
atexit.register(shutil.rmtree, os.environ["TWINPATH_HOME"], ignore_errors=True)

from controlplane.settings import *  # noqa: E402, F403

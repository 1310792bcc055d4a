"""Tests use the product's settings, with a home of their own and none of the developer's variables."""

import atexit
import os
import shutil
import tempfile

for name in [name for name in os.environ if name.startswith(("TWINPATH_", "DATABASE_URL", "REDIS_URL"))]:
    if name != "TWINPATH_DATA":
        del os.environ[name]
os.environ["TWINPATH_HOME"] = tempfile.mkdtemp(prefix="twinpath-tests-")
atexit.register(shutil.rmtree, os.environ["TWINPATH_HOME"], ignore_errors=True)

from controlplane.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

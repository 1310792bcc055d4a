#!/usr/bin/env python
"""This script runs Django's own commands, such as `makemigrations` and `createsuperuser`."""

import os
import sys

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "controlplane.settings")
    execute_from_command_line(sys.argv)

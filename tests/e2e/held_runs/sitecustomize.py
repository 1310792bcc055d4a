"""With this folder on PYTHONPATH, a Celery worker holds some runs part-way, however fast the simulator is.

A run is held inside the simulator, once it has made some progress, if its seed is HELD_SEED or more. It stays
held for as long as the file that HOLD_FILE names exists. Its worker goes on reporting progress meanwhile.
"""

import os
import sys
import time
from pathlib import Path


def hold_runs(**_):
    from controlplane.whatif import worker

    run_point = worker.run_point
    hold_file = Path(os.environ["HOLD_FILE"])
    held_seed = int(os.environ["HELD_SEED"])

    def run_held_point(scenario, search_capacity, report_progress):
        def report_and_hold(share):
            report_progress(share)
            while scenario.seed >= held_seed and 0 < share < 1 and hold_file.exists():
                time.sleep(0.05)
                report_progress(share)

        return run_point(scenario, search_capacity, report_and_hold)

    worker.run_point = run_held_point


if "celery" in sys.orig_argv:
    from celery.signals import worker_init

    worker_init.connect(hold_runs)

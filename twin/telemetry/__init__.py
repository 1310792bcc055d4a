"""From samples to figures and a diagnosis, with no clock and no I/O."""

"""Places requests. It has no clock and no I/O, and never sees an output length."""

"""This app injects faults into a running simulated cluster."""

"""What runs on GPU hosts. Its public surface is the `twinpath-agent` command."""

"""The `twinpath` command. Each subcommand imports what it needs, so `simulate` loads no Django."""

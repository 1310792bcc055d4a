"""The `twinpath` command. Each subcommand imports what it needs when it runs, so `simulate` loads no Django."""

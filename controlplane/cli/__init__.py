"""This package is the `twinpath` command. Subcommands import lazily, so `simulate` loads no Django."""

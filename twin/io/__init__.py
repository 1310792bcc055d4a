"""Input and output: users' files, tables and text, the limits on them, and the command line's errors."""

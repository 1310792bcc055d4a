"""The edge of the package: users' files, tables and text, and the limits on them."""

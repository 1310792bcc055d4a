"""One source of figures a file. A collector returns what it read, or raises `Absent` or any other error."""

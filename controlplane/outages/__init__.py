"""An outage is a failure of the database, the disk or the broker, which is neither a bug nor bad input.

`causes` tells one from an exception. The API, the pages, the sockets, the commands and the logs all use its
words.
"""

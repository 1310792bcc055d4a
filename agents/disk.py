"""A disk's faults, which an agent outlives. Any other error on a file at start-up is the user's to mend."""

import errno

DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)

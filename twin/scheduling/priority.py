"""The one rule by which workload classes share a queue, in the dispatcher and in simulated engines."""

from collections import deque
from typing import TypeVar

from mypy_extensions import mypyc_attr


@mypyc_attr(allow_interpreted_subclasses=True)
class Prioritised:
    """Whatever waits in a queue derives from this and sets its `priority`. `enqueue` sets the rest."""

    __slots__ = ("overtaken", "priority")

    priority: int
    """The item of the workload class with the higher priority goes first."""
    overtaken: int
    """This many items have been put directly ahead of this one, in the queue that it is in now."""


Item = TypeVar("Item", bound=Prioritised)


def enqueue(queue: deque[Item], item: Item, most_overtakes: int, started: int = 0) -> None:
    """Put an item behind those of its own priority or higher, and ahead of the rest.

    At most `most_overtakes` items in a row go ahead of any one item, so a lower class keeps a share of the
    turns and never starves. Nothing passes the first `started` items, whose service has begun.
    """
    item.overtaken = 0
    if not queue or queue[-1].priority >= item.priority:
        queue.append(item)
        return

    position = len(queue)
    for queued in reversed(queue):
        if position == started or queued.priority >= item.priority:
            break
        position -= 1
    while position < len(queue) and queue[position].overtaken >= most_overtakes:
        position += 1
    if position < len(queue):
        queue[position].overtaken += 1
    queue.insert(position, item)

"""Block ids from a record's `hash_ids`."""

from array import array

from twin.io.records import Record


def chained_blocks(record: Record, scope: int = 0) -> "array[int]":
    """Hashes each id with all before it, since equal tokens have equal KV only after an equal prefix."""
    ids = record.items("hash_ids")
    if not set(map(type, ids)) <= {int}:
        raise record.error("hash_ids", "but must be a list of whole numbers")
    return array("q", [scope := hash((scope, block)) for block in ids])

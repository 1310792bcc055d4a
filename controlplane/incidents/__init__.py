"""The diagnosis is stored as it is made, so that a past range is never diagnosed anew from less data."""

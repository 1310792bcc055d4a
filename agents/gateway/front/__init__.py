"""The gateway's front faces its clients. `routes` lists what it serves."""

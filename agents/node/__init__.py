"""The node agent samples a GPU host, its engines and a router."""

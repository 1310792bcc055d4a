"""Each module is one page. Its `layout(actor, query, *path_parts)` gets a URL in `dashboard.routes`."""

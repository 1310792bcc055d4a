"""These modules show results as tables, charts, HTML and CSV."""

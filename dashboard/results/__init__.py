"""The parts of the pages that show a result: its answer, tables and charts, and what can be done next."""

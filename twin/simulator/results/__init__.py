"""These modules turn the record of a finished run into its result."""

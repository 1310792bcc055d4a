"""This app stores what-ifs and plans. Each run is a row that a worker claims, so that it finishes once."""

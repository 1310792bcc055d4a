"""Each module here fits some of the catalog's parameters to one set of published measurements."""

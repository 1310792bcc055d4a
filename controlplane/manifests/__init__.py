"""A manifest holds clusters and their policies as one document, to be kept in git."""

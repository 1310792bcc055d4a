"""Language models as dimensions."""

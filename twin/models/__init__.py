"""A language model, described by its dimensions.

To read a new family of Hugging Face configs, add a file to `families/`. To name a model, add an entry to
`twin/catalog/models.yaml`.
"""

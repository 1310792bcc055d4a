"""Each kind of attention layer has a file here. List a new one in `twin.models.model.AnyAttention`."""

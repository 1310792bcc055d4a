"""The layer that joins the data plane to vLLM."""

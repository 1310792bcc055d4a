"""A connector answers its peers and the gateway here, from its own data plane."""

"""These modules link an agent to the control plane."""

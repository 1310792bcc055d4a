"""A cluster that runs on Kubernetes takes its nodes, instances and pools from its pods."""

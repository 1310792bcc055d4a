"""These modules turn samples into a cluster's state, figures and diagnosis, with no clock and no I/O.

Sample -> ClusterAggregate (aggregates) -> ClusterState (cluster_state) -> Figures (figures) -> Diagnosis
"""

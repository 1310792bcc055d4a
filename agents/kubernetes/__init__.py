"""Reads a cluster's instances from Kubernetes pods, for the node agent and the gateway.

A pod passes through these modules:

    watch        lists the pods through `api`, and keeps that list current
    pod          holds the fields that matter, and says whether the pod is ready, terminating or failed
    container    finds the engine among its containers, and reads the engine's command line
    instances    makes an instance of each pod or LeaderWorkerSet group
    inspection   asks a ready engine for what its pod does not show
    reading      reads them all together, and leaves out those that do not belong
    fleet        runs all of these, and holds the latest report
"""

"""Runs attempts on a Ray cluster.

    supervisor --socket--> gateway --Ray--> an agent on each node --> that node's LocalLauncher

Only the gateway, a process of its own, imports Ray on the driver's machine. Ray reads its settings once
for each process, takes over signals, and exits when the cluster's head dies; a notebook is spared all that.
"""

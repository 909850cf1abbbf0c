"""Sends a job to the cluster where it fits.

adapters  reads and changes the manifest of any kind of job
marks     what is written on the original and on its copies
manager   decides, and writes only to the manager cluster
worker    makes one worker's copies agree with those decisions
offers    runs in each worker's scheduler, and answers an offer with a hold
"""

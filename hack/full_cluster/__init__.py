"""The cases of bench_full_cluster.py: each public `async def name(meter, scale)` in a module here."""

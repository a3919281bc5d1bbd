"""Soak a hub and two members on real API servers, with churn, kills, stalls and dead connections.

Run it from the source folder, as `python -m benchmarks.soak`. The exit status is 1 if anything was
lost or granted twice, if memory grew, or if a ready leader did nothing for a minute. The seed
chooses the work and the faults, but their timing is real, so a run does not repeat exactly.
Needs Linux and the development dependencies.
"""

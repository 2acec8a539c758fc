"""Runs one shrink, from a failure that was found to the published result. `shrink.py` lists the stages."""

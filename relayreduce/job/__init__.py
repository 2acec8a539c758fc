"""Runs one shrink, from a failure that was found to the published result. `pipeline.py` lists the stages."""

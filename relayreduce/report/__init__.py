"""Renders the files of an output folder, such as `report.json`, `issue.md` and `repro.py`."""

"""One job from start to end: read, find the failure, search, diagnose, report."""

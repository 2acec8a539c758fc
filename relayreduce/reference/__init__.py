"""Evaluates Relay and Relax on numpy. It runs no TVM code and shares none with it."""

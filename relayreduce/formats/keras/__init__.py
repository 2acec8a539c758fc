"""Keras 2 models, shrunk layer by layer."""

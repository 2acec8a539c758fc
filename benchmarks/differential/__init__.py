"""Compares every operator of the reference with TVM, torch and onnxruntime, on drawn calls."""

"""ONNX models, shrunk as ONNX so that an importer's bug survives."""

"""Translates an exported graph to ONNX. Importing any module here needs the `onnx` package."""

"""Translates a closed function to ONNX. Importing any module here needs the `onnx` package."""

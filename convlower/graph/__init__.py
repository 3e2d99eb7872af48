"""The working graph, and the way in from ONNX and back out."""

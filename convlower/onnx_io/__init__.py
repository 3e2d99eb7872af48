"""The way in from ONNX and back out: files, validation, shape inference, opsets and onnxruntime."""

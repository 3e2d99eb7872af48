"""Edits written with onnx-graphsurgeon. Each imports it only when it has something to do."""

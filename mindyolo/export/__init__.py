"""Exported models: folding a network, writing it as ONNX or MindIR, and running such a file."""

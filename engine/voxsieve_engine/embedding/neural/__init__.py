"""Pretrained ONNX speaker models."""

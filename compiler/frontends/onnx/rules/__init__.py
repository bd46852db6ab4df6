"""How each ONNX op becomes views and ops. Each module has a table, `RULES`, for one class of op."""

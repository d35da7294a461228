"""What layers lower themselves into: ops, buffers and tensors. Both engines and every export read this."""

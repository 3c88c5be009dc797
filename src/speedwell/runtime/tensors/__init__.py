"""What batched PyTorch code calls."""

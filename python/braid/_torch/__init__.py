"""PyTorch graphs as Braid programs. Only PyTorch's own users import this."""

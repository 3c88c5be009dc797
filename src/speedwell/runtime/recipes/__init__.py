"""The faster `DataLoader`, and the cache for repeated set-up."""

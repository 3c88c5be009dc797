"""The passes that both back ends use."""

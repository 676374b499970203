"""The configured columns as the source really has them."""

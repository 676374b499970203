"""How many of a model's predictions, features and errors fall in each bin. Pure."""

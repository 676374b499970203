"""How `init` guesses a source from samples of its tables. `places.py` chooses them, and `draft.py` does the rest."""

"""A run that a Python program drives. `driver.py` is the program's side, and `session.py` is pytest's."""

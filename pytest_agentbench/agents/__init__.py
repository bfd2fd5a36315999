"""One file for each kind of arm and each agent program."""

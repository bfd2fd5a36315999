"""One model of a conversation, and each API's format for it. Nothing here does I/O."""

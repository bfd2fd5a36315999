"""What all cells of a run share: its plan, its frozen inputs and the coordinator that owns its journal."""

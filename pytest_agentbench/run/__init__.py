"""What all cells of a run share: its plan, its folder and the coordinator that owns its journal."""

"""`--jobs`: many cells at once, in processes forked after collection, which share its memory.

An xdist worker imports and collects everything for itself. Agents mostly wait, so users want more than that affords.
"""

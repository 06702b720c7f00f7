"""The public image sets that the recipes run on, and the shortcuts planted in them."""

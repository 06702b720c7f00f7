"""The one trainer, the evidence it produces, and the round that turns labels into a batch."""

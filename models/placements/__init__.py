"""The slots of a shop: what each kind asks of the scorer, and the rules for its list."""

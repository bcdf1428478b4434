"""The arithmetic of each method: its totals, its rule and its formula, written once."""

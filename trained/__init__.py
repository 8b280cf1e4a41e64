"""The shipped model, as package data. MODEL_CARD.md describes it."""

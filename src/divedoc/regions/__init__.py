"""Boxes and masks as loc and seg tokens, and as pictures."""

"""Token classification: words go in, and entities come out."""

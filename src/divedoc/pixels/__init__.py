"""Pages are resized, placed on the canvas and normalised."""

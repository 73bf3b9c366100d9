"""What is done around `generate`: answering, stop words, decoding and fields."""

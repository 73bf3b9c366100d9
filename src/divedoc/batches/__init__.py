"""The arguments of a call become examples, and examples become a batch of tensors."""

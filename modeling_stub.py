"""The toy models. `python modeling_stub.py OUT` saves one, with random weights, beside the checkout's processor."""

import sys

from divedoc import StubForConditionalGeneration, StubForTokenClassification, embedded_processor

__all__ = ["StubForConditionalGeneration", "StubForTokenClassification"]

if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit("usage: python modeling_stub.py OUT")
    processor = embedded_processor()
    StubForConditionalGeneration.from_processor(processor).save_pretrained(sys.argv[1])
    processor.save_pretrained(sys.argv[1])
